//! Other programs' units, in nm and kJ/mol (CODATA 2022).

/// In one nm.
pub const ANGSTROMS: f64 = 10.0;
pub const BOHR: f64 = 0.052_917_721_054_4;
pub const HARTREE: f64 = 2_625.499_639_479;
pub const ELECTRONVOLT: f64 = 96.485_332_123_31;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EnergyUnit {
    /// Its usual name first.
    names: &'static [&'static str],
    pub size: f64,
}

const ENERGY_UNITS: [EnergyUnit; 5] = [
    EnergyUnit { names: &["kJ/mol", "kj"], size: 1.0 },
    EnergyUnit { names: &["kcal/mol", "kcal"], size: 4.184 },
    EnergyUnit { names: &["eV"], size: ELECTRONVOLT },
    EnergyUnit { names: &["hartree", "ha", "eh"], size: HARTREE },
    EnergyUnit { names: &["rydberg", "ry"], size: 0.5 * HARTREE },
];

impl std::str::FromStr for EnergyUnit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let fits = |unit: &Self| unit.names.iter().any(|name| name.eq_ignore_ascii_case(text));
        ENERGY_UNITS.into_iter().find(fits).ok_or("expected kJ/mol, kcal/mol, eV, hartree or rydberg")
    }
}

impl std::fmt::Display for EnergyUnit {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.names[0])
    }
}
