<?xml version="1.0" ?>
<System openmmVersion="8.6.1" type="System" version="1">
	<PeriodicBoxVectors>
		<A x="2" y="0" z="0"/>
		<B x="0" y="2" z="0"/>
		<C x="0" y="0" z="2"/>
	</PeriodicBoxVectors>
	<Particles>
		<Particle mass="12.01"/>
		<Particle mass="1.008"/>
		<Particle mass="1.008"/>
		<Particle mass="1.008"/>
		<Particle mass="12.01"/>
		<Particle mass="16"/>
		<Particle mass="14.01"/>
		<Particle mass="1.008"/>
		<Particle mass="12.01"/>
		<Particle mass="1.008"/>
		<Particle mass="12.01"/>
		<Particle mass="1.008"/>
		<Particle mass="1.008"/>
		<Particle mass="1.008"/>
		<Particle mass="12.01"/>
		<Particle mass="16"/>
		<Particle mass="14.01"/>
		<Particle mass="1.008"/>
		<Particle mass="12.01"/>
		<Particle mass="1.008"/>
		<Particle mass="1.008"/>
		<Particle mass="1.008"/>
	</Particles>
	<Constraints/>
	<Forces>
		<Force forceGroup="0" name="HarmonicBondForce" type="HarmonicBondForce" usesPeriodic="0" version="2">
			<Bonds>
				<Bond d=".10900000000000001" k="284511.99999999994" p1="0" p2="1"/>
				<Bond d=".10900000000000001" k="284511.99999999994" p1="0" p2="2"/>
				<Bond d=".10900000000000001" k="284511.99999999994" p1="0" p2="3"/>
				<Bond d=".101" k="363171.19999999995" p1="6" p2="7"/>
				<Bond d=".10900000000000001" k="284511.99999999994" p1="8" p2="9"/>
				<Bond d=".10900000000000001" k="284511.99999999994" p1="10" p2="11"/>
				<Bond d=".10900000000000001" k="284511.99999999994" p1="10" p2="12"/>
				<Bond d=".10900000000000001" k="284511.99999999994" p1="10" p2="13"/>
				<Bond d=".101" k="363171.19999999995" p1="16" p2="17"/>
				<Bond d=".10900000000000001" k="284511.99999999994" p1="18" p2="19"/>
				<Bond d=".10900000000000001" k="284511.99999999994" p1="18" p2="20"/>
				<Bond d=".10900000000000001" k="284511.99999999994" p1="18" p2="21"/>
				<Bond d=".1522" k="265265.6" p1="4" p2="0"/>
				<Bond d=".12290000000000001" k="476975.9999999999" p1="4" p2="5"/>
				<Bond d=".1335" k="410031.99999999994" p1="4" p2="6"/>
				<Bond d=".1522" k="265265.6" p1="14" p2="8"/>
				<Bond d=".12290000000000001" k="476975.9999999999" p1="14" p2="15"/>
				<Bond d=".1526" k="259407.99999999994" p1="8" p2="10"/>
				<Bond d=".1449" k="282001.5999999999" p1="8" p2="6"/>
				<Bond d=".1335" k="410031.99999999994" p1="14" p2="16"/>
				<Bond d=".1449" k="282001.5999999999" p1="18" p2="16"/>
			</Bonds>
		</Force>
		<Force forceGroup="0" name="PeriodicTorsionForce" type="PeriodicTorsionForce" usesPeriodic="0" version="2">
			<Torsions>
				<Torsion k="10.46" p1="0" p2="4" p3="6" p4="7" periodicity="2" phase="3.141592653589793"/>
				<Torsion k="10.46" p1="0" p2="4" p3="6" p4="8" periodicity="2" phase="3.141592653589793"/>
				<Torsion k="3.3472000000000004" p1="1" p2="0" p3="4" p4="5" periodicity="1" phase="0"/>
				<Torsion k=".33472" p1="1" p2="0" p3="4" p4="5" periodicity="3" phase="3.141592653589793"/>
				<Torsion k="3.3472000000000004" p1="2" p2="0" p3="4" p4="5" periodicity="1" phase="0"/>
				<Torsion k=".33472" p1="2" p2="0" p3="4" p4="5" periodicity="3" phase="3.141592653589793"/>
				<Torsion k="3.3472000000000004" p1="3" p2="0" p3="4" p4="5" periodicity="1" phase="0"/>
				<Torsion k=".33472" p1="3" p2="0" p3="4" p4="5" periodicity="3" phase="3.141592653589793"/>
				<Torsion k="3.3472000000000004" p1="4" p2="6" p3="8" p4="10" periodicity="3" phase="0"/>
				<Torsion k="7.5312" p1="4" p2="6" p3="8" p4="10" periodicity="2" phase="0"/>
				<Torsion k="8.368" p1="4" p2="6" p3="8" p4="10" periodicity="1" phase="0"/>
				<Torsion k="1.75728" p1="4" p2="6" p3="8" p4="14" periodicity="3" phase="0"/>
				<Torsion k="1.12968" p1="4" p2="6" p3="8" p4="14" periodicity="2" phase="0"/>
				<Torsion k="10.46" p1="5" p2="4" p3="6" p4="7" periodicity="2" phase="3.141592653589793"/>
				<Torsion k="8.368" p1="5" p2="4" p3="6" p4="7" periodicity="1" phase="0"/>
				<Torsion k="10.46" p1="5" p2="4" p3="6" p4="8" periodicity="2" phase="3.141592653589793"/>
				<Torsion k=".6508444444444444" p1="6" p2="8" p3="10" p4="11" periodicity="3" phase="0"/>
				<Torsion k=".6508444444444444" p1="6" p2="8" p3="10" p4="12" periodicity="3" phase="0"/>
				<Torsion k=".6508444444444444" p1="6" p2="8" p3="10" p4="13" periodicity="3" phase="0"/>
				<Torsion k="2.3012" p1="6" p2="8" p3="14" p4="16" periodicity="3" phase="3.141592653589793"/>
				<Torsion k="6.610720000000001" p1="6" p2="8" p3="14" p4="16" periodicity="2" phase="3.141592653589793"/>
				<Torsion k="1.8828" p1="6" p2="8" p3="14" p4="16" periodicity="1" phase="3.141592653589793"/>
				<Torsion k="10.46" p1="8" p2="14" p3="16" p4="17" periodicity="2" phase="3.141592653589793"/>
				<Torsion k="10.46" p1="8" p2="14" p3="16" p4="18" periodicity="2" phase="3.141592653589793"/>
				<Torsion k=".6508444444444444" p1="9" p2="8" p3="10" p4="11" periodicity="3" phase="0"/>
				<Torsion k=".6508444444444444" p1="9" p2="8" p3="10" p4="12" periodicity="3" phase="0"/>
				<Torsion k=".6508444444444444" p1="9" p2="8" p3="10" p4="13" periodicity="3" phase="0"/>
				<Torsion k="3.3472000000000004" p1="9" p2="8" p3="14" p4="15" periodicity="1" phase="0"/>
				<Torsion k=".33472" p1="9" p2="8" p3="14" p4="15" periodicity="3" phase="3.141592653589793"/>
				<Torsion k="1.6736000000000002" p1="10" p2="8" p3="14" p4="16" periodicity="3" phase="0"/>
				<Torsion k=".8368000000000001" p1="10" p2="8" p3="14" p4="16" periodicity="2" phase="0"/>
				<Torsion k=".8368000000000001" p1="10" p2="8" p3="14" p4="16" periodicity="1" phase="0"/>
				<Torsion k=".6508444444444444" p1="11" p2="10" p3="8" p4="14" periodicity="3" phase="0"/>
				<Torsion k=".6508444444444444" p1="12" p2="10" p3="8" p4="14" periodicity="3" phase="0"/>
				<Torsion k=".6508444444444444" p1="13" p2="10" p3="8" p4="14" periodicity="3" phase="0"/>
				<Torsion k="10.46" p1="15" p2="14" p3="16" p4="17" periodicity="2" phase="3.141592653589793"/>
				<Torsion k="8.368" p1="15" p2="14" p3="16" p4="17" periodicity="1" phase="0"/>
				<Torsion k="10.46" p1="15" p2="14" p3="16" p4="18" periodicity="2" phase="3.141592653589793"/>
				<Torsion k="43.932" p1="0" p2="6" p3="4" p4="5" periodicity="2" phase="3.141592653589793"/>
				<Torsion k="4.6024" p1="4" p2="8" p3="6" p4="7" periodicity="2" phase="3.141592653589793"/>
				<Torsion k="43.932" p1="8" p2="16" p3="14" p4="15" periodicity="2" phase="3.141592653589793"/>
				<Torsion k="4.6024" p1="14" p2="18" p3="16" p4="17" periodicity="2" phase="3.141592653589793"/>
			</Torsions>
		</Force>
		<Force alpha="0" cutoff="1" dispersionCorrection="1" ewaldTolerance=".0005" exceptionsUsePeriodic="0" forceGroup="0" includeDirectSpace="1" ljAlpha="0" ljnx="0" ljny="0" ljnz="0" method="0" name="NonbondedForce" nx="0" ny="0" nz="0" recipForceGroup="-1" rfDielectric="78.3" switchingDistance="-1" type="NonbondedForce" useSwitchingFunction="0" version="4">
			<GlobalParameters/>
			<ParticleOffsets/>
			<ExceptionOffsets/>
			<Particles>
				<Particle eps=".4577296" q="-.3662" sig=".3399669508423535"/>
				<Particle eps=".06568879999999999" q=".1123" sig=".2649532787749369"/>
				<Particle eps=".06568879999999999" q=".1123" sig=".2649532787749369"/>
				<Particle eps=".06568879999999999" q=".1123" sig=".2649532787749369"/>
				<Particle eps=".359824" q=".5972" sig=".3399669508423535"/>
				<Particle eps=".87864" q="-.5679" sig=".2959921901149463"/>
				<Particle eps=".7112800000000001" q="-.4157" sig=".3249998523775958"/>
				<Particle eps=".06568879999999999" q=".2719" sig=".10690784617684071"/>
				<Particle eps=".4577296" q=".0337" sig=".3399669508423535"/>
				<Particle eps=".06568879999999999" q=".0823" sig=".2471353044121301"/>
				<Particle eps=".4577296" q="-.1825" sig=".3399669508423535"/>
				<Particle eps=".06568879999999999" q=".0603" sig=".2649532787749369"/>
				<Particle eps=".06568879999999999" q=".0603" sig=".2649532787749369"/>
				<Particle eps=".06568879999999999" q=".0603" sig=".2649532787749369"/>
				<Particle eps=".359824" q=".5973" sig=".3399669508423535"/>
				<Particle eps=".87864" q="-.5679" sig=".2959921901149463"/>
				<Particle eps=".7112800000000001" q="-.4157" sig=".3249998523775958"/>
				<Particle eps=".06568879999999999" q=".2719" sig=".10690784617684071"/>
				<Particle eps=".4577296" q="-.149" sig=".3399669508423535"/>
				<Particle eps=".06568879999999999" q=".0976" sig=".2471353044121301"/>
				<Particle eps=".06568879999999999" q=".0976" sig=".2471353044121301"/>
				<Particle eps=".06568879999999999" q=".0976" sig=".2471353044121301"/>
			</Particles>
			<Exceptions>
				<Exception eps="0" p1="0" p2="1" q="0" sig="1"/>
				<Exception eps="0" p1="0" p2="2" q="0" sig="1"/>
				<Exception eps="0" p1="1" p2="2" q="0" sig="1"/>
				<Exception eps="0" p1="0" p2="3" q="0" sig="1"/>
				<Exception eps="0" p1="1" p2="3" q="0" sig="1"/>
				<Exception eps="0" p1="2" p2="3" q="0" sig="1"/>
				<Exception eps="0" p1="0" p2="4" q="0" sig="1"/>
				<Exception eps="0" p1="1" p2="4" q="0" sig="1"/>
				<Exception eps="0" p1="2" p2="4" q="0" sig="1"/>
				<Exception eps="0" p1="3" p2="4" q="0" sig="1"/>
				<Exception eps="0" p1="0" p2="5" q="0" sig="1"/>
				<Exception eps=".12012161257658839" p1="1" p2="5" q="-.053145975" sig=".2804727344449416"/>
				<Exception eps=".12012161257658839" p1="2" p2="5" q="-.053145975" sig=".2804727344449416"/>
				<Exception eps=".12012161257658839" p1="3" p2="5" q="-.053145975" sig=".2804727344449416"/>
				<Exception eps="0" p1="4" p2="5" q="0" sig="1"/>
				<Exception eps="0" p1="0" p2="6" q="0" sig="1"/>
				<Exception eps=".10807766844265286" p1="1" p2="6" q="-.03890259166666667" sig=".2949765655762664"/>
				<Exception eps=".10807766844265286" p1="2" p2="6" q="-.03890259166666667" sig=".2949765655762664"/>
				<Exception eps=".10807766844265286" p1="3" p2="6" q="-.03890259166666667" sig=".2949765655762664"/>
				<Exception eps="0" p1="4" p2="6" q="0" sig="1"/>
				<Exception eps="0" p1="5" p2="6" q="0" sig="1"/>
				<Exception eps=".08670021359327784" p1="0" p2="7" q="-.08297481666666667" sig=".2234373985095971"/>
				<Exception eps="0" p1="4" p2="7" q="0" sig="1"/>
				<Exception eps=".12012161257658839" p1="5" p2="7" q="-.128676675" sig=".20145001814589353"/>
				<Exception eps="0" p1="6" p2="7" q="0" sig="1"/>
				<Exception eps=".2288648" p1="0" p2="8" q="-.010284116666666667" sig=".3399669508423535"/>
				<Exception eps="0" p1="4" p2="8" q="0" sig="1"/>
				<Exception eps=".3170881327580709" p1="5" p2="8" q="-.015948525" sig=".3179795704786499"/>
				<Exception eps="0" p1="6" p2="8" q="0" sig="1"/>
				<Exception eps="0" p1="7" p2="8" q="0" sig="1"/>
				<Exception eps=".07687068162049819" p1="4" p2="9" q=".040957966666666665" sig=".2935511276272418"/>
				<Exception eps="0" p1="6" p2="9" q="0" sig="1"/>
				<Exception eps=".032844399999999996" p1="7" p2="9" q=".01864780833333333" sig=".17702157529448542"/>
				<Exception eps="0" p1="8" p2="9" q="0" sig="1"/>
				<Exception eps=".20291752979375635" p1="4" p2="10" q="-.09082416666666666" sig=".3399669508423535"/>
				<Exception eps="0" p1="6" p2="10" q="0" sig="1"/>
				<Exception eps=".08670021359327784" p1="7" p2="10" q="-.041351458333333334" sig=".2234373985095971"/>
				<Exception eps="0" p1="8" p2="10" q="0" sig="1"/>
				<Exception eps="0" p1="9" p2="10" q="0" sig="1"/>
				<Exception eps=".10807766844265286" p1="6" p2="11" q="-.020888925000000003" sig=".2949765655762664"/>
				<Exception eps="0" p1="8" p2="11" q="0" sig="1"/>
				<Exception eps=".032844399999999996" p1="9" p2="11" q=".004135575" sig=".2560442915935335"/>
				<Exception eps="0" p1="10" p2="11" q="0" sig="1"/>
				<Exception eps=".10807766844265286" p1="6" p2="12" q="-.020888925000000003" sig=".2949765655762664"/>
				<Exception eps="0" p1="8" p2="12" q="0" sig="1"/>
				<Exception eps=".032844399999999996" p1="9" p2="12" q=".004135575" sig=".2560442915935335"/>
				<Exception eps="0" p1="10" p2="12" q="0" sig="1"/>
				<Exception eps="0" p1="11" p2="12" q="0" sig="1"/>
				<Exception eps=".10807766844265286" p1="6" p2="13" q="-.020888925000000003" sig=".2949765655762664"/>
				<Exception eps="0" p1="8" p2="13" q="0" sig="1"/>
				<Exception eps=".032844399999999996" p1="9" p2="13" q=".004135575" sig=".2560442915935335"/>
				<Exception eps="0" p1="10" p2="13" q="0" sig="1"/>
				<Exception eps="0" p1="11" p2="13" q="0" sig="1"/>
				<Exception eps="0" p1="12" p2="13" q="0" sig="1"/>
				<Exception eps=".179912" p1="4" p2="14" q=".29725630000000003" sig=".3399669508423535"/>
				<Exception eps="0" p1="6" p2="14" q="0" sig="1"/>
				<Exception eps=".07687068162049819" p1="7" p2="14" q=".135338225" sig=".2234373985095971"/>
				<Exception eps="0" p1="8" p2="14" q="0" sig="1"/>
				<Exception eps="0" p1="9" p2="14" q="0" sig="1"/>
				<Exception eps="0" p1="10" p2="14" q="0" sig="1"/>
				<Exception eps=".07687068162049819" p1="11" p2="14" q=".030014325000000005" sig=".3024601148086452"/>
				<Exception eps=".07687068162049819" p1="12" p2="14" q=".030014325000000005" sig=".3024601148086452"/>
				<Exception eps=".07687068162049819" p1="13" p2="14" q=".030014325000000005" sig=".3024601148086452"/>
				<Exception eps=".3952717606912996" p1="6" p2="15" q=".196730025" sig=".31049602124627107"/>
				<Exception eps="0" p1="8" p2="15" q="0" sig="1"/>
				<Exception eps=".12012161257658839" p1="9" p2="15" q="-.038948474999999996" sig=".2715637472635382"/>
				<Exception eps=".3170881327580709" p1="10" p2="15" q=".086368125" sig=".3179795704786499"/>
				<Exception eps="0" p1="14" p2="15" q="0" sig="1"/>
				<Exception eps=".35564000000000007" p1="6" p2="16" q=".14400540833333336" sig=".3249998523775958"/>
				<Exception eps="0" p1="8" p2="16" q="0" sig="1"/>
				<Exception eps=".10807766844265286" p1="9" p2="16" q="-.028510091666666668" sig=".28606757839486296"/>
				<Exception eps=".28529542140034425" p1="10" p2="16" q=".06322104166666667" sig=".3324834016099747"/>
				<Exception eps="0" p1="14" p2="16" q="0" sig="1"/>
				<Exception eps="0" p1="15" p2="16" q="0" sig="1"/>
				<Exception eps=".08670021359327784" p1="8" p2="17" q=".007635858333333333" sig=".2234373985095971"/>
				<Exception eps="0" p1="14" p2="17" q="0" sig="1"/>
				<Exception eps=".12012161257658839" p1="15" p2="17" q="-.128676675" sig=".20145001814589353"/>
				<Exception eps="0" p1="16" p2="17" q="0" sig="1"/>
				<Exception eps=".2288648" p1="8" p2="18" q="-.004184416666666667" sig=".3399669508423535"/>
				<Exception eps="0" p1="14" p2="18" q="0" sig="1"/>
				<Exception eps=".3170881327580709" p1="15" p2="18" q=".07051425" sig=".3179795704786499"/>
				<Exception eps="0" p1="16" p2="18" q="0" sig="1"/>
				<Exception eps="0" p1="17" p2="18" q="0" sig="1"/>
				<Exception eps=".07687068162049819" p1="14" p2="19" q=".04858040000000001" sig=".2935511276272418"/>
				<Exception eps="0" p1="16" p2="19" q="0" sig="1"/>
				<Exception eps=".032844399999999996" p1="17" p2="19" q=".022114533333333335" sig=".17702157529448542"/>
				<Exception eps="0" p1="18" p2="19" q="0" sig="1"/>
				<Exception eps=".07687068162049819" p1="14" p2="20" q=".04858040000000001" sig=".2935511276272418"/>
				<Exception eps="0" p1="16" p2="20" q="0" sig="1"/>
				<Exception eps=".032844399999999996" p1="17" p2="20" q=".022114533333333335" sig=".17702157529448542"/>
				<Exception eps="0" p1="18" p2="20" q="0" sig="1"/>
				<Exception eps="0" p1="19" p2="20" q="0" sig="1"/>
				<Exception eps=".07687068162049819" p1="14" p2="21" q=".04858040000000001" sig=".2935511276272418"/>
				<Exception eps="0" p1="16" p2="21" q="0" sig="1"/>
				<Exception eps=".032844399999999996" p1="17" p2="21" q=".022114533333333335" sig=".17702157529448542"/>
				<Exception eps="0" p1="18" p2="21" q="0" sig="1"/>
				<Exception eps="0" p1="19" p2="21" q="0" sig="1"/>
				<Exception eps="0" p1="20" p2="21" q="0" sig="1"/>
			</Exceptions>
		</Force>
		<Force forceGroup="0" frequency="1" name="CMMotionRemover" type="CMMotionRemover" version="1"/>
		<Force forceGroup="0" name="HarmonicAngleForce" type="HarmonicAngleForce" usesPeriodic="0" version="2">
			<Angles>
				<Angle a="2.101376419401173" k="669.44" p1="0" p2="4" p3="5"/>
				<Angle a="2.035053907825388" k="585.76" p1="0" p2="4" p3="6"/>
				<Angle a="1.911135530933791" k="292.88" p1="1" p2="0" p3="2"/>
				<Angle a="1.911135530933791" k="292.88" p1="1" p2="0" p3="3"/>
				<Angle a="1.911135530933791" k="418.40000000000003" p1="1" p2="0" p3="4"/>
				<Angle a="1.911135530933791" k="292.88" p1="2" p2="0" p3="3"/>
				<Angle a="1.911135530933791" k="418.40000000000003" p1="2" p2="0" p3="4"/>
				<Angle a="1.911135530933791" k="418.40000000000003" p1="3" p2="0" p3="4"/>
				<Angle a="2.0943951023931953" k="418.40000000000003" p1="4" p2="6" p3="7"/>
				<Angle a="2.1275563581810877" k="418.40000000000003" p1="4" p2="6" p3="8"/>
				<Angle a="2.1450096507010312" k="669.44" p1="5" p2="4" p3="6"/>
				<Angle a="1.911135530933791" k="418.40000000000003" p1="6" p2="8" p3="9"/>
				<Angle a="1.9146261894377796" k="669.44" p1="6" p2="8" p3="10"/>
				<Angle a="1.9216075064457567" k="527.184" p1="6" p2="8" p3="14"/>
				<Angle a="2.0601866490541068" k="418.40000000000003" p1="7" p2="6" p3="8"/>
				<Angle a="1.911135530933791" k="418.40000000000003" p1="8" p2="10" p3="11"/>
				<Angle a="1.911135530933791" k="418.40000000000003" p1="8" p2="10" p3="12"/>
				<Angle a="1.911135530933791" k="418.40000000000003" p1="8" p2="10" p3="13"/>
				<Angle a="2.101376419401173" k="669.44" p1="8" p2="14" p3="15"/>
				<Angle a="2.035053907825388" k="585.76" p1="8" p2="14" p3="16"/>
				<Angle a="1.911135530933791" k="418.40000000000003" p1="9" p2="8" p3="10"/>
				<Angle a="1.911135530933791" k="418.40000000000003" p1="9" p2="8" p3="14"/>
				<Angle a="1.9390607989657" k="527.184" p1="10" p2="8" p3="14"/>
				<Angle a="1.911135530933791" k="292.88" p1="11" p2="10" p3="12"/>
				<Angle a="1.911135530933791" k="292.88" p1="11" p2="10" p3="13"/>
				<Angle a="1.911135530933791" k="292.88" p1="12" p2="10" p3="13"/>
				<Angle a="2.0943951023931953" k="418.40000000000003" p1="14" p2="16" p3="17"/>
				<Angle a="2.1275563581810877" k="418.40000000000003" p1="14" p2="16" p3="18"/>
				<Angle a="2.1450096507010312" k="669.44" p1="15" p2="14" p3="16"/>
				<Angle a="1.911135530933791" k="418.40000000000003" p1="16" p2="18" p3="19"/>
				<Angle a="1.911135530933791" k="418.40000000000003" p1="16" p2="18" p3="20"/>
				<Angle a="1.911135530933791" k="418.40000000000003" p1="16" p2="18" p3="21"/>
				<Angle a="2.0601866490541068" k="418.40000000000003" p1="17" p2="16" p3="18"/>
				<Angle a="1.911135530933791" k="292.88" p1="19" p2="18" p3="20"/>
				<Angle a="1.911135530933791" k="292.88" p1="19" p2="18" p3="21"/>
				<Angle a="1.911135530933791" k="292.88" p1="20" p2="18" p3="21"/>
			</Angles>
		</Force>
	</Forces>
</System>
