//! `sample` with an outside energy: all samples are drawn first, and then those of some weight get their energies.

use super::awaiting::{Awaiting, MAX_SAMPLES};
use super::reweight::{Monomer, Standing};
use super::sample::Outside;
use super::trajectory::read_held_out;
use super::{Job, Out, Sampling};
use crate::Result;
use crate::backend::Backend;
use crate::error::require;
use crate::model::Model;
use crate::outside::{Server, Service};
use std::path::Path;

pub struct Supply<'a> {
    pub service: Service,
    /// A trajectory of the outside energy, to measure the bias on.
    pub held_out: Option<&'a Path>,
    /// A run of one molecule, for the formation free energy.
    pub monomer: Option<&'a Path>,
}

impl<B: Backend> Job<'_, B> {
    /// Only the leader learns how the run stands.
    pub fn sample_outside(
        &self,
        model: &Model,
        sampling: Sampling,
        supply: Supply,
        out: Out,
    ) -> Result<Option<Standing>> {
        let Supply { service, held_out, monomer } = supply;
        let system = model.system.clone().at(sampling.temperature)?.with_outside_energy()?;
        let (molecules, samples) = (system.molecules()?, sampling.samples);
        require!(
            samples <= MAX_SAMPLES,
            "an outside energy takes at most {MAX_SAMPLES} samples, not {samples}"
        );
        service.check(molecules)?;
        let monomer = monomer.map(|folder| Monomer::read(folder, &system)).transpose()?;
        let held_out = held_out.map(|path| read_held_out(molecules, path)).transpose()?;
        let mut server = self.listen(&service, molecules)?;

        let outside = Outside { cell: service.cell, held_out };
        let (folder, record, drawing) = self.draw_run(model, (sampling, Some(outside)), out)?;
        let mut standing = None;
        self.team.lead(|| {
            let mut run = Awaiting::open(folder, record)?;
            match &mut server {
                Some(server) => run.serve(server, self.progress)?,
                None => run.hand_out(service.cell)?,
            }
            // The clients are free to go.
            drop(server);
            standing = Some(run.settle(drawing, monomer)?);
            Ok(())
        })?;
        Ok(standing)
    }

    /// The leader's server, if the service has one.
    pub(super) fn listen(
        &self,
        service: &Service,
        system: &crate::target::Molecules,
    ) -> Result<Option<Server<'_>>> {
        let mut server = None;
        self.team.lead(|| {
            let listen = |address| Server::listen(address, service.cell, system, self.progress);
            server = service.address.as_ref().map(listen).transpose()?;
            Ok(())
        })?;
        Ok(server)
    }
}
