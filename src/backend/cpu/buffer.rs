//! Cache-line-aligned storage that returns to a per-thread pool, so that the next tile finds its
//! buffers allocated and still in cache.

use bytemuck::{Pod, Zeroable};
use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

const LINE: usize = 16;
/// Idle lines that one thread keeps (64 MB). Past that, it gives them all back.
const MAX_IDLE_LINES: usize = 1 << 20;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([f32; LINE]);

#[derive(Default)]
struct Pool {
    /// Most recently used last.
    idle: Vec<Vec<Line>>,
    lines: usize,
}

thread_local! {
    static POOL: RefCell<Pool> = RefCell::default();
}

pub struct Buffer {
    lines: Vec<Line>,
    len: usize,
}

impl Buffer {
    /// `len` numbers left over from earlier work.
    pub fn dirty(len: usize) -> Self {
        let count = len.div_ceil(LINE);
        let reused = POOL.with_borrow_mut(|pool| {
            let fits = count..=count + count / 2;
            let place = pool.idle.iter().rposition(|lines| fits.contains(&lines.len()))?;
            pool.lines -= pool.idle[place].len();
            Some(pool.idle.remove(place))
        });
        Self { lines: reused.unwrap_or_else(|| vec![Line::zeroed(); count]), len }
    }

    pub fn zeros(len: usize) -> Self {
        let mut buffer = Self::dirty(len);
        buffer.fill(0.0);
        buffer
    }

    pub fn copy(values: &[f32]) -> Self {
        let mut buffer = Self::dirty(values.len());
        buffer.copy_from_slice(values);
        buffer
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // While the thread ends there is no pool, and the storage is simply freed.
        let _ = POOL.try_with(|pool| {
            let mut pool = pool.borrow_mut();
            if pool.lines > MAX_IDLE_LINES || pool.idle.len() > 1024 {
                *pool = Pool::default();
            }
            pool.lines += self.lines.len();
            pool.idle.push(std::mem::take(&mut self.lines));
        });
    }
}

impl Deref for Buffer {
    type Target = [f32];

    #[inline(always)]
    fn deref(&self) -> &[f32] {
        &bytemuck::must_cast_slice(&self.lines)[..self.len]
    }
}

impl DerefMut for Buffer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut bytemuck::must_cast_slice_mut(&mut self.lines)[..self.len]
    }
}
