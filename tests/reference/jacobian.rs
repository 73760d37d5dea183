//! Tangent bases and log-determinants, straight from their definitions.

use boltzjump::internals::Space;
use boltzjump::internals::backend::{Basis, COLLINEAR};
use nalgebra::{DMatrix, DVector, Vector3};

/// The columns of `G(frame)`.
fn rigid_motions(frame: &[f64], space: Space, basis: Basis) -> Vec<DVector<f64>> {
    if space.atoms == 1 {
        return Vec::new();
    }
    let column = |motion: &dyn Fn(Vector3<f64>) -> Vector3<f64>| {
        let moved =
            frame.chunks(space.dim).map(|y| motion(Vector3::new(y[0], y[1], *y.get(2).unwrap_or(&0.0))));
        DVector::from_vec(moved.flat_map(|v| v.as_slice()[..space.dim].to_vec()).collect())
    };
    let mut columns: Vec<_> = (0..space.dim).map(|axis| column(&|_| Vector3::ith(axis, 1.0))).collect();
    if basis == Basis::Internal {
        columns.extend((3 - space.rotations()..3).map(|axis| column(&|y| Vector3::ith(axis, 1.0).cross(&y))));
    }
    columns
}

/// Row-major: the eigenvectors of `G·Gᵀ` whose eigenvalue is zero.
pub fn tangent_basis(frame: &[f64], space: Space, basis: Basis) -> Vec<f64> {
    if space.atoms == 1 {
        return DMatrix::identity(space.dim, space.dim).as_slice().to_vec();
    }
    let mut columns = rigid_motions(frame, space, basis);
    let (g, rigid) = (DMatrix::from_columns(&columns), columns.len());
    let eigen = (&g * g.transpose()).symmetric_eigen();
    let mut order: Vec<usize> = (0..frame.len()).collect();
    order.sort_by(|&a, &b| eigen.eigenvalues[a].total_cmp(&eigen.eigenvalues[b]));
    columns.extend(order[..basis.tangents(space)].iter().map(|&k| eigen.eigenvectors.column(k).into_owned()));
    let orientation = DMatrix::from_columns(&columns).determinant().signum();
    columns[rigid] *= orientation;
    DMatrix::from_columns(&columns[rigid..]).transpose().as_slice().to_vec()
}

pub fn log_det(from: &[f64], to: &[f64], tangents: &[f64], space: Space, basis: Basis) -> f64 {
    let gram = |columns: &[DVector<f64>]| {
        DMatrix::from_fn(columns.len(), columns.len(), |i, j| columns[i].dot(&columns[j])).determinant()
    };
    let before = rigid_motions(from, space, basis);
    let size: f64 = from.iter().map(|y| y * y).sum();
    let collinear = basis == Basis::Internal
        && gram(&before[space.dim..]) <= COLLINEAR * size.powi(space.rotations() as i32);
    if collinear || [from, to, tangents].concat().iter().any(|x| !x.is_finite()) {
        return f64::NAN;
    }
    let mut after = rigid_motions(to, space, basis);
    after.extend(
        DMatrix::from_row_slice(to.len(), basis.tangents(space), tangents)
            .column_iter()
            .map(|c| c.into_owned()),
    );
    (DMatrix::from_columns(&after).determinant().max(0.0) / gram(&before).sqrt()).ln()
}
