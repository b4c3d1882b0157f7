//! The runtime on a device that is not like a software driver: its memory, its failures, and its pipeline cache.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fs;
use std::path::Path;

use tempfile::TempDir;
use tosac_middle::kernel::Access;
use tosac_middle::program::{Role, Step, Weights};
use tosac_middle::scalar::BinaryOp;
use tosac_middle::{DType, Expr, Symbol, Tensor};
use tosac_vulkan::ash::vk::{self, MemoryPropertyFlags as Flags};
use tosac_vulkan::{Instance, Model};

use super::driver::{driver, load};
use super::harness::{ALWAYS, Sketch, run, vector};

struct Counting;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

fn counted(start: *mut u8) -> *mut u8 {
    ALLOCATIONS.set(ALLOCATIONS.get() + 1);
    start
}

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        counted(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        counted(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, start: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        counted(unsafe { System.realloc(start, layout, bytes) })
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// How often this thread takes memory from the heap during `work`.
pub fn heap_allocations(work: impl FnOnce()) -> usize {
    let before = ALLOCATIONS.get();
    work();
    ALLOCATIONS.get() - before
}

const TABLE: i32 = 1000;

/// Adds two tables to a vector of any length up to theirs, and gives both sums.
fn sums() -> Sketch {
    let (mut sketch, n) = (Sketch::default(), Symbol::new("n", 1, Some(TABLE.into())));
    let mut last = sketch.buffer(DType::I32, n, Role::Input);
    for factor in [1, 2] {
        let table = Role::Constant(Weights::Dense(vector((0..TABLE).map(|k| k * factor))));
        let (table, sum) = (sketch.buffer(DType::I32, TABLE, table), sketch.buffer(DType::I32, n, Role::Output));
        let arguments = [(last, Access::Read), (table, Access::Read), (sum, Access::Write)];
        let step = sketch.dispatch(n, arguments, |b, [last, table, sum]| {
            let [x, y] = [last, table].map(|array| b.load(array, b.group(), ALWAYS));
            let total = b.binary(BinaryOp::Add, x, y);
            b.store(sum, b.group(), ALWAYS, total);
        });
        sketch.program.steps.push(step);
        last = sum;
    }
    sketch
}

fn call(model: &mut Model, n: i32) -> Result<(), String> {
    let outputs = run(model, &[vector(0..n)]).map_err(|error| error.to_string())?;
    assert_eq!(outputs, [2, 4].map(|factor| vector((0..n).map(|k| k * factor))));
    Ok(())
}

#[test]
fn tensors_are_staged_into_the_devices_own_memory_in_buffers_that_it_can_make() {
    let folder = sums().compile();
    driver(|driver| driver.largest_allocation = Some(8192));
    let mut model = load(folder.path(), None).unwrap();
    [3, TABLE, 500].into_iter().try_for_each(|n| call(&mut model, n)).unwrap();
    let bytes_in = |flags| {
        driver(|driver| {
            driver.allocations.values().filter(|own| own.flags.contains(flags)).map(|own| own.bytes).collect::<Vec<_>>()
        })
    };
    assert!(bytes_in(Flags::DEVICE_LOCAL).iter().sum::<usize>() >= 4 * 4096, "two tables and two sums");
    assert!(bytes_in(Flags::HOST_CACHED).contains(&8192), "the outputs");
    assert_eq!(bytes_in(Flags::empty()).iter().max(), Some(&8192));

    driver(|driver| driver.largest_allocation = Some(2048));
    assert!(
        load(folder.path(), None).err().unwrap().ends_with("4096 bytes for weights: its buffers have at most 2048")
    );
}

#[test]
fn an_arena_past_the_largest_buffer_is_cut_between_tensors() {
    let mut sketch = Sketch::default();
    let input = sketch.buffer(DType::I32, TABLE, Role::Input);
    let [first, second] =
        [0; 2].map(|_| sketch.map(input, DType::I32, Role::Temporary, |b, _, x| b.binary(BinaryOp::Add, x, x)));
    [input, first].into_iter().for_each(|from| _ = sketch.map(from, DType::I32, Role::Temporary, |_, _, x| x));
    sketch.map(second, DType::I32, Role::Output, |_, _, x| x);
    driver(|driver| driver.largest_allocation = Some(4096));
    let mut model = load(sketch.compile().path(), None).unwrap();
    assert_eq!(run(&mut model, &[vector(0..TABLE)]).unwrap(), [vector((0..TABLE).map(|k| 2 * k))]);
}

#[test]
fn a_steady_call_is_one_submission_and_allocates_nothing() {
    let mut model = load(sums().compile().path(), None).unwrap();
    let input = vector(0..TABLE);
    let counts = || driver(|driver| (driver.counts.submissions, driver.objects_made));
    call(&mut model, TABLE).unwrap();
    let (submissions, objects) = counts();
    assert_eq!(heap_allocations(|| model.run(&[tosac::view(&input)]).unwrap()), 0);
    assert_eq!(counts(), (submissions + 1, objects));
    // Smaller sizes use the same objects.
    [7, 900].into_iter().try_for_each(|n| call(&mut model, n)).unwrap();
    assert_eq!(counts(), (submissions + 3, objects));
}

#[test]
fn a_steady_call_that_reads_a_size_allocates_nothing_either() {
    let (mut sketch, size) = (Sketch::default(), Symbol::new("size", 0, Some(8.into())));
    let (input, output) = (sketch.buffer(DType::I32, 1, Role::Input), sketch.buffer(DType::I32, 8, Role::Output));
    let copy = sketch.map(input, DType::I32, Role::Temporary, |_, _, x| x);
    let fill = sketch.dispatch(size, [(output, Access::Write)], |b, [output]| {
        let value = b.index_value(b.group(), DType::I32);
        b.store(output, b.group(), ALWAYS, value);
    });
    sketch.program.outputs[0].ty.shape = vec![Expr::from(size)];
    sketch.program.steps.extend([Step::ReadSize { symbol: size, buffer: copy }, fill]);
    let (mut model, input): (_, Tensor) = (sketch.load(), vector([3]));
    assert_eq!(run(&mut model, std::slice::from_ref(&input)).unwrap(), [vector(0..3)]);
    assert_eq!(heap_allocations(|| model.run(&[tosac::view(&input)]).unwrap()), 0);
    assert!(
        model.needs_host()
            && model.prepare(&[&[1]]).err().unwrap().to_string().ends_with("it can be run, but not recorded")
    );
}

#[test]
fn a_model_moves_to_another_thread() {
    let mut model = sums().load();
    std::thread::spawn(move || call(&mut model, 5)).join().unwrap().unwrap();
}

#[test]
fn a_full_heap_is_refused_and_a_smaller_call_still_runs() {
    let mut model = load(sums().compile().path(), None).unwrap();
    driver(|driver| driver.budget = Some(4096));
    let refusal = call(&mut model, TABLE).unwrap_err();
    assert!(refusal.ends_with("for the arena: it is out of memory, with 4096 bytes left"), "{refusal}");
    call(&mut model, 10).unwrap();
}

#[test]
fn a_device_that_is_lost_without_a_word_gives_no_result() {
    let mut model = load(sums().compile().path(), None).unwrap();
    call(&mut model, 5).unwrap();
    for is_lost in [true, false] {
        driver(|driver| driver.is_silently_lost = is_lost);
        assert!(call(&mut model, 5).unwrap_err().starts_with("the Vulkan device was lost"));
        assert!(model.outputs().is_empty());
    }
}

/// Each call that can fail, in loading and a first run, does so in turn.
#[test]
fn every_failure_is_an_error_that_names_it_and_leaks_nothing() {
    let folder = sums().compile();
    call(&mut load(folder.path(), None).unwrap(), 5).unwrap();
    let failures = [
        (vk::Result::ERROR_OUT_OF_DEVICE_MEMORY, "out of memory"),
        (vk::Result::ERROR_OUT_OF_HOST_MEMORY, "out of host memory"),
        (vk::Result::ERROR_DEVICE_LOST, "device was lost"),
    ];
    let (calls, mut refusals) = (driver(|driver| driver.fallible_calls), 0);
    for (position, (result, cause)) in (0..calls).zip(failures.into_iter().cycle()) {
        driver(|driver| driver.failure = Some((position, result)));
        let outcome = load(folder.path(), None).and_then(|mut model| {
            let first = call(&mut model, 5);
            // The next call is right, unless the work of the first may have gone astray.
            assert!(call(&mut model, 5).err().is_none_or(|refusal| refusal.ends_with("load the model again")));
            first
        });
        if let Err(refusal) = outcome {
            assert!(refusal.contains(cause), "call {position}: {refusal}");
            refusals += 1;
        }
        assert!(driver(|driver| driver.failure.is_none() && driver.allocations.is_empty()), "call {position}");
    }
    // The rest found memory of another type, or did without room to spare.
    assert!(refusals * 4 > calls * 3, "{refusals} of {calls}");
}

#[test]
fn pipelines_are_kept_where_the_application_says_and_a_damaged_entry_is_replaced() {
    let (folder, cache) = (sums().compile(), TempDir::new().unwrap());
    let cached_bytes = |cache: Option<&Path>| {
        call(&mut load(folder.path(), cache).unwrap(), 5).unwrap();
        driver(|driver| driver.cached_bytes.take())
    };
    assert_eq!(cached_bytes(None), None);
    assert_eq!(cached_bytes(Some(cache.path())), Some(0));
    let [entry] = &tosac_manifest::files_under(cache.path()).unwrap()[..] else { panic!("there is one entry") };
    assert!(entry.contains(&tosac_vulkan::devices().unwrap()[0].identity));
    let (entry, kept) = (cache.path().join(entry), cached_bytes(Some(cache.path())));
    assert!(kept >= Some(32));
    let mut bytes = fs::read(&entry).unwrap();
    bytes[20] ^= 1;
    fs::write(&entry, bytes).unwrap();
    assert_eq!([0; 2].map(|_| cached_bytes(Some(cache.path()))), [Some(0), kept]);
    assert_eq!(cached_bytes(Some(&entry)), None, "a file is no folder");
}
