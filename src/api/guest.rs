//! The host's floating-point environment, set aside while the engine works.
//!
//! The engine computes with infinities and NaN on purpose, which a host's traps would stop, and a host that
//! flushes subnormal numbers or rounds otherwise would change its results. New threads inherit the environment.

use std::cell::UnsafeCell;
use std::ffi::c_int;

/// Room for any platform's `fenv_t`.
#[repr(C, align(16))]
struct Environment([u8; 64]);

unsafe extern "C" {
    fn feholdexcept(saved: *mut Environment) -> c_int;
    fn fesetenv(environment: *const Environment) -> c_int;
}

pub struct Guest(UnsafeCell<Environment>);

/// Keeps the compiler from moving arithmetic across a change of the environment.
#[inline(never)]
fn apart<T>(work: impl FnOnce() -> T) -> T {
    work()
}

impl Guest {
    /// Runs `work` in the default environment.
    pub fn visit<T>(work: impl FnOnce(&Self) -> T) -> T {
        let guest = Self(Environment([0; 64]).into());
        guest.enter();
        apart(|| work(&guest))
    }

    /// Runs the host's code in its own environment.
    pub fn call_host<T>(&self, work: impl FnOnce() -> T) -> T {
        self.leave();
        let value = apart(work);
        self.enter();
        value
    }

    fn enter(&self) {
        // SAFETY: there is room for the environment. On Linux, the address −1 is `FE_DFL_ENV`.
        unsafe {
            feholdexcept(self.0.get());
            #[cfg(target_os = "linux")]
            fesetenv(std::ptr::without_provenance(usize::MAX));
        }
    }

    fn leave(&self) {
        // SAFETY: `enter` has filled it.
        unsafe { fesetenv(self.0.get()) };
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.leave();
    }
}
