! Calls the functions of the Fortran module that the example does not.
program host
  use, intrinsic :: iso_c_binding
  use boltzjump
  implicit none
  integer, parameter :: n = 2000
  integer(c_int64_t), parameter :: zero = 0
  type(boltzjump_model) :: model
  type(boltzjump_sampler) :: sampler
  type(boltzjump_system) :: system
  type(boltzjump_accumulator) :: sums
  type(boltzjump_estimates) :: estimates
  type(boltzjump_estimate) :: means(2)
  integer(c_int8_t), allocatable :: bytes(:)
  real(c_double), save :: x(3, 3, n), turned(n, 3, 3), terms(n), weights(n), values(2, n)
  real(c_double) :: bound

  call fails(boltzjump_sample(sampler, zero, zero, weights), "`sampler` is null")
  call fails(boltzjump_model_open("nothing", model), "nothing")
  call works(boltzjump_model_open("water-1   ", model))
  call works(boltzjump_model_system(model, system))
  call fails(boltzjump_sampler_new(model, sampler, boltzjump_options(method="magic")), "magic")
  call works(boltzjump_sampler_new(model, sampler, boltzjump_options(device="cpu", threads=2, steps=2)))
  call works(boltzjump_sampler_bias_bound(sampler, .false., bound))
  if (bound > 1d-3 .or. system%atoms /= 3) error stop "the model"

  call fails(boltzjump_sample(sampler, zero, zero, weights, turned), "expected positions(3, 3, 2000)")
  call fails(boltzjump_sample(sampler, zero, zero, weights, energies=terms(2:)), "found (1999)")
  call fails(boltzjump_propose_to_device(sampler, zero, zero, 1_c_size_t, c_null_ptr, c_null_ptr), "null")
  call works(boltzjump_propose(sampler, zero, zero, terms, x))
  ! A section that is not contiguous.
  call works(boltzjump_sample(sampler, zero, zero, weights, energies=values(1, :)))
  if (abs(terms(n) - values(1, n)/system%thermal_energy - weights(n)) > 1d-9) error stop "the terms"

  values(2, :) = 7
  call works(boltzjump_accumulator_new(2, sums))
  call works(boltzjump_accumulator_add(sums, weights, values))
  call works(boltzjump_accumulator_to_bytes(sums, bytes))
  call works(boltzjump_accumulator_merge_bytes(sums, bytes))
  call works(boltzjump_accumulator_estimates(sums, estimates, means))
  if (estimates%samples /= 2*n .or. abs(means(2)%value - 7) > 1d-12) error stop "the sums"

  call boltzjump_free(sampler)
  block
    type(boltzjump_model) :: fitted
    call fails(boltzjump_fit(system, turned, fitted), "expected frames(3, 3, 3)")
    call works(boltzjump_fit(system, x, fitted, minutes=0.02d0, bias_bound=bound))
    call works(boltzjump_model_save(fitted, "fitted.safetensors"))
    call boltzjump_free(fitted)
    call works(boltzjump_model_open("fitted.safetensors", fitted))
    call works(boltzjump_sampler_new(fitted, sampler))
    call fails(boltzjump_sample(sampler, zero, zero, weights), "no built-in energy")
    call works(boltzjump_propose(sampler, zero, zero, terms, x))
    if (bound < 1 .or. count(terms > -huge(bound)) < n/2) error stop "the fit"
  end block

contains

  subroutine works(status)
    integer(c_int), intent(in) :: status
    if (status /= boltzjump_ok) error stop boltzjump_last_error()
  end subroutine

  subroutine fails(status, words)
    integer(c_int), intent(in) :: status
    character(len=*), intent(in) :: words
    if (status == boltzjump_ok .or. index(boltzjump_last_error(), words) == 0) error stop words
  end subroutine

end program
