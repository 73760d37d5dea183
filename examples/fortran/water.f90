! Weighs samples of one water molecule by an energy of this program's own.
!
!     water [SAMPLES]
module force_field
  use, intrinsic :: iso_c_binding
  implicit none
contains
  integer(c_int) function flexible_water(data, count, x, energies, forces) bind(c)
    type(c_ptr), value :: data, forces
    integer(c_size_t), value :: count
    real(c_double), intent(in) :: x(3, 3, count)
    real(c_double), intent(out) :: energies(count)
    real(c_double) :: u(3), v(3), angle
    integer(c_size_t) :: i
    do i = 1, count
      u = x(:, 2, i) - x(:, 1, i)
      v = x(:, 3, i) - x(:, 1, i)
      angle = acos(dot_product(u, v)/(norm2(u)*norm2(v)))
      energies(i) = 462750.4d0/2*sum(([norm2(u), norm2(v)] - 0.09572d0)**2) + 836.8d0/2*(angle - 1.82421813418d0)**2
    end do
    flexible_water = 0
  end function
end module

program water
  use, intrinsic :: iso_c_binding
  use boltzjump
  use force_field
  implicit none
  type(boltzjump_model) :: model
  type(boltzjump_sampler) :: sampler
  type(boltzjump_accumulator) :: sums
  type(boltzjump_estimates) :: estimates
  type(boltzjump_estimate) :: means(1)
  real(c_double), allocatable :: positions(:, :, :), log_weights(:), energies(:)
  character(len=20) :: argument = "10000"
  integer :: count

  if (command_argument_count() > 0) call get_command_argument(1, argument)
  read (argument, *) count
  allocate (positions(3, 3, count), log_weights(count), energies(count))

  call check(boltzjump_model_open("water-1", model))
  call check(boltzjump_sampler_new(model, sampler))
  call check(boltzjump_sample(sampler, 0_c_int64_t, 0_c_int64_t, log_weights, positions, energies, &
                              boltzjump_callbacks(energy=c_funloc(flexible_water))))

  call check(boltzjump_accumulator_new(1, sums))
  call check(boltzjump_accumulator_add(sums, log_weights, energies))
  call check(boltzjump_accumulator_estimates(sums, estimates, means))
  print "(a, f15.10, ' +- ', f12.10)", "log Z ", estimates%log_z, "energy", means(1)

  call boltzjump_free(sums)
  call boltzjump_free(sampler)
  call boltzjump_free(model)

contains

  subroutine check(status)
    integer(c_int), intent(in) :: status
    if (status /= boltzjump_ok) error stop boltzjump_last_error()
  end subroutine

end program
