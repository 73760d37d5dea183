//! What a file of frames holds.

use crate::Result;
use crate::io::elements::formula;
use crate::io::frames::{self, Expected};
use std::path::Path;

#[derive(Default)]
pub struct Contents {
    pub frames: u64,
    /// The fewest and the most in a frame.
    pub atoms: [usize; 2],
    /// The rest is of the first frame. Unknown elements count as `?`.
    pub formula: String,
    /// The lengths of the box's edges, in nm.
    pub cell: Option<[f64; 3]>,
    pub has_forces: bool,
}

pub fn inspect(path: &Path) -> Result<Contents> {
    let mut contents = Contents { atoms: [usize::MAX, 0], ..Contents::default() };
    contents.frames = frames::read_each(path, Expected::default(), |frame| {
        let (atoms, [fewest, most]) = (frame.positions.len() / 3, contents.atoms);
        contents.atoms = [fewest.min(atoms), most.max(atoms)];
        if frame.number == 0 {
            contents.formula =
                formula(frame.labels.iter().map(|label| label.elements().first().copied().unwrap_or("?")));
            contents.cell = frame.cell.map(|cell| [0, 1, 2].map(|edge| cell.column(edge).norm()));
            contents.has_forces = !frame.forces.is_empty();
        }
        Ok(())
    })?;
    Ok(contents)
}
