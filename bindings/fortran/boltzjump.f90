!> boltzjump for Fortran 2008, on its C library. boltzjump.h states the units, the rules and each function's meaning.
!>
!> Positions are positions(axis, atom, sample), and samples are indexed from 0. Every function returns a status, which
!> is boltzjump_ok or else explained by boltzjump_last_error().
module boltzjump
  use, intrinsic :: iso_c_binding
  implicit none
  private

  public :: boltzjump_last_error, boltzjump_free, boltzjump_energy, boltzjump_progress
  public :: boltzjump_model_open, boltzjump_model_save, boltzjump_model_system, boltzjump_fit
  public :: boltzjump_sampler_new, boltzjump_sampler_bias_bound
  public :: boltzjump_sample, boltzjump_propose, boltzjump_propose_to_device
  public :: boltzjump_accumulator_new, boltzjump_accumulator_add, boltzjump_accumulator_estimates
  public :: boltzjump_accumulator_to_bytes, boltzjump_accumulator_merge_bytes

  integer(c_int), parameter, public :: boltzjump_ok = 0, boltzjump_invalid = 1, boltzjump_file = 2, &
    boltzjump_device = 3, boltzjump_callback = 4, boltzjump_cancelled = 5, boltzjump_diverged = 6, &
    boltzjump_internal = 7

  type, public :: boltzjump_model
    type(c_ptr) :: handle = c_null_ptr
  end type

  type, public :: boltzjump_sampler
    type(c_ptr) :: handle = c_null_ptr
    integer, private :: frame(2) = 0
  end type

  type, public :: boltzjump_accumulator
    type(c_ptr) :: handle = c_null_ptr
  end type

  !> Blank or zero takes the default.
  type, public :: boltzjump_options
    character(len=32) :: device = "", method = "", precision = ""
    integer :: threads = 0, steps = 0
    type(c_ptr) :: cuda_stream = c_null_ptr
  end type

  !> Such as boltzjump_callbacks(energy=c_funloc(my_energy)).
  type, bind(c), public :: boltzjump_callbacks
    type(c_funptr) :: energy = c_null_funptr, progress = c_null_funptr
    type(c_ptr) :: data = c_null_ptr
  end type

  !> The labels are arrays of integer(c_int32_t).
  type, bind(c), public :: boltzjump_system
    integer(c_size_t) :: atoms = 0, dimensions = 3
    real(c_double) :: thermal_energy = 1
    type(c_ptr) :: kinds = c_null_ptr, molecules = c_null_ptr
    real(c_double) :: wall_radius = 0, wall_stiffness = 0
  end type

  type, bind(c), public :: boltzjump_estimate
    real(c_double) :: value, error
  end type

  type, bind(c), public :: boltzjump_estimates
    integer(c_int64_t) :: samples, zero_weights
    type(boltzjump_estimate) :: log_z
    real(c_double) :: ess_fraction, pareto_k
  end type

  type, bind(c) :: c_options
    type(c_ptr) :: device, cuda_stream
    integer(c_size_t) :: threads
    type(c_ptr) :: method
    integer(c_size_t) :: steps
    type(c_ptr) :: precision
  end type

  type, bind(c) :: c_training
    type(c_ptr) :: frames, forces = c_null_ptr
    integer(c_size_t) :: length, draws = 0
    real(c_double) :: minutes = 0
    integer(c_int64_t) :: seed = 0
  end type

  abstract interface
    !> Yours may declare positions(3, atoms, count). forces is null unless a fit needs them.
    integer(c_int) function boltzjump_energy(data, count, positions, energies, forces) bind(c)
      import
      type(c_ptr), value :: data, forces
      integer(c_size_t), value :: count
      real(c_double), intent(in) :: positions(*)
      real(c_double), intent(out) :: energies(count)
    end function

    !> stage ends with c_null_char.
    integer(c_int) function boltzjump_progress(data, stage, done, total) bind(c)
      import
      type(c_ptr), value :: data
      character(kind=c_char), intent(in) :: stage(*)
      integer(c_int64_t), value :: done, total
    end function

    subroutine c_free(handle) bind(c)
      import
      type(c_ptr), value :: handle
    end subroutine

    integer(c_int) function c_proposal(sampler, seed, first, count, positions, length, terms, callbacks) bind(c)
      import
      type(c_ptr), value :: sampler, positions, terms, callbacks
      integer(c_int64_t), value :: seed, first
      integer(c_size_t), value :: count, length
    end function
  end interface

  procedure(c_free), bind(c, name="boltzjump_model_free") :: c_model_free
  procedure(c_free), bind(c, name="boltzjump_sampler_free") :: c_sampler_free
  procedure(c_free), bind(c, name="boltzjump_accumulator_free") :: c_accumulator_free
  procedure(c_proposal), bind(c, name="boltzjump_propose") :: c_propose
  procedure(c_proposal), bind(c, name="boltzjump_propose_to_device") :: c_propose_to_device

  interface
    integer(c_size_t) function c_strlen(text) bind(c, name="strlen")
      import
      type(c_ptr), value :: text
    end function

    type(c_ptr) function c_last_error() bind(c, name="boltzjump_last_error")
      import
    end function

    integer(c_int) function c_refuse(message) bind(c, name="boltzjump_refuse")
      import
      character(kind=c_char), intent(in) :: message(*)
    end function

    integer(c_int) function c_model_open(name, model) bind(c, name="boltzjump_model_open")
      import
      character(kind=c_char), intent(in) :: name(*)
      type(c_ptr), intent(out) :: model
    end function

    integer(c_int) function c_model_save(model, file) bind(c, name="boltzjump_model_save")
      import
      type(c_ptr), value :: model
      character(kind=c_char), intent(in) :: file(*)
    end function

    integer(c_int) function c_model_system(model, system) bind(c, name="boltzjump_model_system")
      import
      type(c_ptr), value :: model
      type(boltzjump_system), intent(inout) :: system
    end function

    integer(c_int) function c_fit(system, training, options, callbacks, model, bound) bind(c, name="boltzjump_fit")
      import
      type(boltzjump_system), intent(in) :: system
      type(c_training), intent(in) :: training
      type(c_options), intent(in) :: options
      type(c_ptr), value :: callbacks
      type(c_ptr), intent(out) :: model
      real(c_double), intent(inout) :: bound
    end function

    integer(c_int) function c_sampler_new(model, options, sampler) bind(c, name="boltzjump_sampler_new")
      import
      type(c_ptr), value :: model
      type(c_options), intent(in) :: options
      type(c_ptr), intent(out) :: sampler
    end function

    integer(c_int) function c_bias_bound(sampler, own_energy, bound) bind(c, name="boltzjump_sampler_bias_bound")
      import
      type(c_ptr), value :: sampler
      integer(c_int), value :: own_energy
      real(c_double), intent(out) :: bound
    end function

    integer(c_int) function c_sample(sampler, seed, first, count, positions, length, weights, energies, callbacks) &
      bind(c, name="boltzjump_sample")
      import
      type(c_ptr), value :: sampler, positions, energies, callbacks
      integer(c_int64_t), value :: seed, first
      integer(c_size_t), value :: count, length
      real(c_double), intent(out) :: weights(*)
    end function

    integer(c_int) function c_accumulator_new(observables, sums) bind(c, name="boltzjump_accumulator_new")
      import
      integer(c_size_t), value :: observables
      type(c_ptr), intent(out) :: sums
    end function

    integer(c_int) function c_add(sums, count, weights, values, length) bind(c, name="boltzjump_accumulator_add")
      import
      type(c_ptr), value :: sums
      integer(c_size_t), value :: count, length
      real(c_double), intent(in) :: weights(*), values(*)
    end function

    integer(c_int) function c_to_bytes(sums, bytes, capacity, length) bind(c, name="boltzjump_accumulator_to_bytes")
      import
      type(c_ptr), value :: sums, bytes
      integer(c_size_t), value :: capacity
      integer(c_size_t), intent(inout) :: length
    end function

    integer(c_int) function c_merge_bytes(sums, bytes, length) bind(c, name="boltzjump_accumulator_merge_bytes")
      import
      type(c_ptr), value :: sums
      integer(c_int8_t), intent(in) :: bytes(*)
      integer(c_size_t), value :: length
    end function

    integer(c_int) function c_estimates(sums, estimates, means, count) bind(c, name="boltzjump_accumulator_estimates")
      import
      type(c_ptr), value :: sums
      type(boltzjump_estimates), intent(out) :: estimates
      type(boltzjump_estimate), intent(out) :: means(*)
      integer(c_size_t), value :: count
    end function
  end interface

  !> Frees a model, a sampler or an accumulator, and leaves it null.
  interface boltzjump_free
    module procedure free_model, free_sampler, free_accumulator
  end interface

  !> values(observable, sample), or values(sample) for one observable.
  interface boltzjump_accumulator_add
    module procedure add_several, add_one
  end interface

contains

  function boltzjump_last_error() result(message)
    character(len=:), allocatable :: message
    character(kind=c_char), pointer :: letters(:)
    call c_f_pointer(c_last_error(), letters, [c_strlen(c_last_error())])
    allocate (character(len=size(letters)) :: message)
    message = transfer(letters, message)
  end function

  integer(c_int) function boltzjump_model_open(name, model)
    character(len=*), intent(in) :: name
    type(boltzjump_model), intent(out) :: model
    boltzjump_model_open = c_model_open(trim(name)//c_null_char, model%handle)
  end function

  integer(c_int) function boltzjump_model_save(model, file)
    type(boltzjump_model), intent(in) :: model
    character(len=*), intent(in) :: file
    boltzjump_model_save = c_model_save(model%handle, trim(file)//c_null_char)
  end function

  integer(c_int) function boltzjump_model_system(model, system)
    type(boltzjump_model), intent(in) :: model
    type(boltzjump_system), intent(out) :: system
    boltzjump_model_system = c_model_system(model%handle, system)
  end function

  !> frames(axis, atom, frame) holds many frames, or one to start HMC from.
  integer(c_int) function boltzjump_fit(system, frames, model, forces, callbacks, options, minutes, draws, seed, &
                                        bias_bound) result(status)
    type(boltzjump_system), intent(in) :: system
    real(c_double), intent(in), contiguous, target :: frames(:, :, :)
    type(boltzjump_model), intent(out) :: model
    real(c_double), intent(in), contiguous, target, optional :: forces(:, :, :)
    type(boltzjump_callbacks), intent(in), target, optional :: callbacks
    type(boltzjump_options), intent(in), optional :: options
    real(c_double), intent(in), optional :: minutes
    integer, intent(in), optional :: draws
    integer(c_int64_t), intent(in), optional :: seed
    real(c_double), intent(out), optional :: bias_bound
    character(kind=c_char, len=33), target :: words(3)
    type(c_training) :: training
    real(c_double) :: bound
    training = c_training(frames=c_loc(frames), length=size(frames, kind=c_size_t))
    status = check_shape("frames", shape(frames), [int(system%dimensions), int(system%atoms), size(frames, 3)])
    if (present(forces)) then
      training%forces = c_loc(forces)
      if (status == boltzjump_ok) status = check_shape("forces", shape(forces), shape(frames))
    end if
    if (status /= boltzjump_ok) return
    if (present(minutes)) training%minutes = minutes
    if (present(draws)) training%draws = draws
    if (present(seed)) training%seed = seed
    bound = 1
    status = c_fit(system, training, for_c(options, words), address(callbacks), model%handle, bound)
    if (present(bias_bound)) bias_bound = bound
  end function

  integer(c_int) function boltzjump_sampler_new(model, sampler, options) result(status)
    type(boltzjump_model), intent(in) :: model
    type(boltzjump_sampler), intent(out) :: sampler
    type(boltzjump_options), intent(in), optional :: options
    character(kind=c_char, len=33), target :: words(3)
    type(boltzjump_system) :: system
    status = c_model_system(model%handle, system)
    sampler%frame = int([system%dimensions, system%atoms])
    if (status == boltzjump_ok) status = c_sampler_new(model%handle, for_c(options, words), sampler%handle)
  end function

  integer(c_int) function boltzjump_sampler_bias_bound(sampler, own_energy, bias_bound)
    type(boltzjump_sampler), intent(in) :: sampler
    logical, intent(in) :: own_energy
    real(c_double), intent(out) :: bias_bound
    boltzjump_sampler_bias_bound = c_bias_bound(sampler%handle, merge(1_c_int, 0_c_int, own_energy), bias_bound)
  end function

  !> Draws size(log_weights) samples.
  integer(c_int) function boltzjump_sample(sampler, seed, first, log_weights, positions, energies, callbacks) &
    result(status)
    type(boltzjump_sampler), intent(in) :: sampler
    integer(c_int64_t), intent(in) :: seed, first
    real(c_double), intent(out), contiguous :: log_weights(:)
    real(c_double), intent(out), contiguous, target, optional :: positions(:, :, :), energies(:)
    type(boltzjump_callbacks), intent(in), target, optional :: callbacks
    type(c_ptr) :: frames, values
    integer(c_size_t) :: length
    status = boltzjump_ok
    frames = c_null_ptr
    values = c_null_ptr
    length = 0
    if (present(positions)) then
      status = check_shape("positions", shape(positions), [sampler%frame, size(log_weights)])
      frames = c_loc(positions)
      length = size(positions, kind=c_size_t)
    end if
    if (present(energies) .and. status == boltzjump_ok) then
      status = check_shape("energies", shape(energies), shape(log_weights))
      values = c_loc(energies)
    end if
    if (status /= boltzjump_ok) return
    status = c_sample(sampler%handle, seed, first, size(log_weights, kind=c_size_t), frames, length, log_weights, &
                      values, address(callbacks))
  end function

  !> Draws size(log_terms) samples.
  integer(c_int) function boltzjump_propose(sampler, seed, first, log_terms, positions, callbacks) result(status)
    type(boltzjump_sampler), intent(in) :: sampler
    integer(c_int64_t), intent(in) :: seed, first
    real(c_double), intent(out), contiguous, target :: log_terms(:), positions(:, :, :)
    type(boltzjump_callbacks), intent(in), target, optional :: callbacks
    status = check_shape("positions", shape(positions), [sampler%frame, size(log_terms)])
    if (status /= boltzjump_ok) return
    status = c_propose(sampler%handle, seed, first, size(log_terms, kind=c_size_t), c_loc(positions), &
                       size(positions, kind=c_size_t), c_loc(log_terms), address(callbacks))
  end function

  !> log_terms and positions are device addresses, with room for count samples.
  integer(c_int) function boltzjump_propose_to_device(sampler, seed, first, count, log_terms, positions) result(status)
    type(boltzjump_sampler), intent(in) :: sampler
    integer(c_int64_t), intent(in) :: seed, first
    integer(c_size_t), intent(in) :: count
    type(c_ptr), intent(in) :: log_terms, positions
    status = c_propose_to_device(sampler%handle, seed, first, count, positions, count*product(sampler%frame), &
                                 log_terms, c_null_ptr)
  end function

  integer(c_int) function boltzjump_accumulator_new(observables, accumulator)
    integer, intent(in) :: observables
    type(boltzjump_accumulator), intent(out) :: accumulator
    boltzjump_accumulator_new = c_accumulator_new(int(observables, c_size_t), accumulator%handle)
  end function

  integer(c_int) function add_several(accumulator, log_weights, values) result(status)
    type(boltzjump_accumulator), intent(in) :: accumulator
    real(c_double), intent(in), contiguous :: log_weights(:), values(:, :)
    status = check_shape("values", shape(values), [size(values, 1), size(log_weights)])
    if (status /= boltzjump_ok) return
    status = c_add(accumulator%handle, size(log_weights, kind=c_size_t), log_weights, values, &
                   size(values, kind=c_size_t))
  end function

  integer(c_int) function add_one(accumulator, log_weights, values) result(status)
    type(boltzjump_accumulator), intent(in) :: accumulator
    real(c_double), intent(in), contiguous :: log_weights(:), values(:)
    status = c_add(accumulator%handle, size(log_weights, kind=c_size_t), log_weights, values, &
                   size(values, kind=c_size_t))
  end function

  integer(c_int) function boltzjump_accumulator_estimates(accumulator, estimates, means) result(status)
    type(boltzjump_accumulator), intent(in) :: accumulator
    type(boltzjump_estimates), intent(out) :: estimates
    type(boltzjump_estimate), intent(out), contiguous :: means(:)
    status = c_estimates(accumulator%handle, estimates, means, size(means, kind=c_size_t))
  end function

  integer(c_int) function boltzjump_accumulator_to_bytes(accumulator, bytes) result(status)
    type(boltzjump_accumulator), intent(in) :: accumulator
    integer(c_int8_t), allocatable, target, intent(out) :: bytes(:)
    integer(c_size_t) :: length
    length = 0
    status = c_to_bytes(accumulator%handle, c_null_ptr, 0_c_size_t, length)
    allocate (bytes(length))
    if (status == boltzjump_ok) status = c_to_bytes(accumulator%handle, c_loc(bytes), size(bytes, kind=c_size_t), length)
  end function

  integer(c_int) function boltzjump_accumulator_merge_bytes(accumulator, bytes) result(status)
    type(boltzjump_accumulator), intent(in) :: accumulator
    integer(c_int8_t), intent(in), contiguous :: bytes(:)
    status = c_merge_bytes(accumulator%handle, bytes, size(bytes, kind=c_size_t))
  end function

  subroutine free_model(model)
    type(boltzjump_model), intent(inout) :: model
    call c_model_free(model%handle)
    model%handle = c_null_ptr
  end subroutine

  subroutine free_sampler(sampler)
    type(boltzjump_sampler), intent(inout) :: sampler
    call c_sampler_free(sampler%handle)
    sampler%handle = c_null_ptr
  end subroutine

  subroutine free_accumulator(accumulator)
    type(boltzjump_accumulator), intent(inout) :: accumulator
    call c_accumulator_free(accumulator%handle)
    accumulator%handle = c_null_ptr
  end subroutine

  !> C sees only lengths, and would take an array whose axes are in another order.
  integer(c_int) function check_shape(name, found, expected)
    character(len=*), intent(in) :: name
    integer, intent(in) :: found(:), expected(:)
    character(len=40) :: shapes(2)
    check_shape = boltzjump_ok
    if (all(found == expected)) return
    write (shapes(1), "(*(i0,:,', '))") expected
    write (shapes(2), "(*(i0,:,', '))") found
    check_shape = c_refuse("expected "//name//"("//trim(shapes(1))//"), found ("//trim(shapes(2))//")"//c_null_char)
  end function

  !> The result points into words.
  type(c_options) function for_c(options, words)
    type(boltzjump_options), intent(in), optional :: options
    character(kind=c_char, len=33), intent(out), target :: words(3)
    type(boltzjump_options) :: given
    if (present(options)) given = options
    words(1) = trim(given%device)//c_null_char
    words(2) = trim(given%method)//c_null_char
    words(3) = trim(given%precision)//c_null_char
    for_c = c_options(c_loc(words(1) (1:1)), given%cuda_stream, given%threads, c_loc(words(2) (1:1)), given%steps, &
                      c_loc(words(3) (1:1)))
  end function

  type(c_ptr) function address(callbacks)
    type(boltzjump_callbacks), intent(in), target, optional :: callbacks
    address = c_null_ptr
    if (present(callbacks)) address = c_loc(callbacks)
  end function

end module
