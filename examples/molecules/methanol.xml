<?xml version="1.0" ?>
<System openmmVersion="8.6.1" type="System" version="1">
	<PeriodicBoxVectors>
		<A x="2" y="0" z="0"/>
		<B x="0" y="2" z="0"/>
		<C x="0" y="0" z="2"/>
	</PeriodicBoxVectors>
	<Particles>
		<Particle mass="12.011"/>
		<Particle mass="15.999"/>
		<Particle mass="1.008"/>
		<Particle mass="1.008"/>
		<Particle mass="1.008"/>
		<Particle mass="1.008"/>
	</Particles>
	<Constraints/>
	<Forces>
		<Force forceGroup="0" name="HarmonicBondForce" type="HarmonicBondForce" usesPeriodic="0" version="2">
			<Bonds>
				<Bond d=".1426" k="262839" p1="0" p2="1"/>
				<Bond d=".0974" k="309281" p1="1" p2="2"/>
				<Bond d=".1093" k="281081" p1="0" p2="3"/>
				<Bond d=".1093" k="281081" p1="0" p2="4"/>
				<Bond d=".1093" k="281081" p1="0" p2="5"/>
			</Bonds>
		</Force>
		<Force forceGroup="0" name="PeriodicTorsionForce" type="PeriodicTorsionForce" usesPeriodic="0" version="2">
			<Torsions>
				<Torsion k=".697" p1="2" p2="1" p3="0" p4="3" periodicity="3" phase="0"/>
				<Torsion k=".697" p1="2" p2="1" p3="0" p4="4" periodicity="3" phase="0"/>
				<Torsion k=".697" p1="2" p2="1" p3="0" p4="5" periodicity="3" phase="0"/>
			</Torsions>
		</Force>
		<Force alpha="0" cutoff="1" dispersionCorrection="1" ewaldTolerance=".0005" exceptionsUsePeriodic="0" forceGroup="0" includeDirectSpace="1" ljAlpha="0" ljnx="0" ljny="0" ljnz="0" method="0" name="NonbondedForce" nx="0" ny="0" nz="0" recipForceGroup="-1" rfDielectric="78.3" switchingDistance="-1" type="NonbondedForce" useSwitchingFunction="0" version="4">
			<GlobalParameters/>
			<ParticleOffsets/>
			<ExceptionOffsets/>
			<Particles>
				<Particle eps=".458" q=".117" sig=".34"/>
				<Particle eps=".88" q="-.599" sig=".307"/>
				<Particle eps="0" q=".3965" sig="1"/>
				<Particle eps=".0657" q=".0285" sig=".247"/>
				<Particle eps=".0657" q=".0285" sig=".247"/>
				<Particle eps=".0657" q=".0285" sig=".247"/>
			</Particles>
			<Exceptions>
				<Exception eps="0" p1="0" p2="1" q="0" sig="1"/>
				<Exception eps="0" p1="0" p2="2" q="0" sig="1"/>
				<Exception eps="0" p1="1" p2="2" q="0" sig="1"/>
				<Exception eps="0" p1="0" p2="3" q="0" sig="1"/>
				<Exception eps="0" p1="1" p2="3" q="0" sig="1"/>
				<Exception eps="0" p1="2" p2="3" q=".009416871233250001" sig=".6234999999999999"/>
				<Exception eps="0" p1="0" p2="4" q="0" sig="1"/>
				<Exception eps="0" p1="1" p2="4" q="0" sig="1"/>
				<Exception eps="0" p1="2" p2="4" q=".009416871233250001" sig=".6234999999999999"/>
				<Exception eps="0" p1="3" p2="4" q="0" sig="1"/>
				<Exception eps="0" p1="0" p2="5" q="0" sig="1"/>
				<Exception eps="0" p1="1" p2="5" q="0" sig="1"/>
				<Exception eps="0" p1="2" p2="5" q=".009416871233250001" sig=".6234999999999999"/>
				<Exception eps="0" p1="3" p2="5" q="0" sig="1"/>
				<Exception eps="0" p1="4" p2="5" q="0" sig="1"/>
			</Exceptions>
		</Force>
		<Force forceGroup="0" frequency="1" name="CMMotionRemover" type="CMMotionRemover" version="1"/>
		<Force forceGroup="0" name="HarmonicAngleForce" type="HarmonicAngleForce" usesPeriodic="0" version="2">
			<Angles>
				<Angle a="1.888" k="394" p1="0" p2="1" p3="2"/>
				<Angle a="1.918" k="427" p1="1" p2="0" p3="3"/>
				<Angle a="1.918" k="427" p1="1" p2="0" p3="4"/>
				<Angle a="1.918" k="427" p1="1" p2="0" p3="5"/>
				<Angle a="1.912" k="328" p1="3" p2="0" p3="4"/>
				<Angle a="1.912" k="328" p1="3" p2="0" p3="5"/>
				<Angle a="1.912" k="328" p1="4" p2="0" p3="5"/>
			</Angles>
		</Force>
	</Forces>
</System>
