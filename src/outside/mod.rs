//! Energies that another program computes, each at a price: i-PI's socket protocol, and the record of what was paid.

mod address;
mod metropolis;
mod oracle;
mod protocol;
mod receipts;
mod server;

pub use address::Address;
pub use metropolis::Walk;
pub use oracle::{Evaluated, Oracle};
pub use protocol::Cell;
pub use receipts::{Receipt, Receipts, checksum};
pub use server::{Server, Service};
