//! Draws a cross, and asks the linked model what it is. The program needs no file and nothing of tosac.

use std::ffi::{CStr, c_char};

const SIZE: usize = 16;
const CLASSES: [&str; 4] = ["circle", "square", "triangle", "cross"];

#[repr(C, align(64))]
struct Aligned<T: ?Sized>(T);

static WEIGHTS: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/shapes/weights.bin")));

unsafe extern "C" {
    fn classify(weights: *const u8, image: &[f32; SIZE * SIZE], probabilities: &mut [f32; 4]) -> *const c_char;
}

fn main() -> Result<(), String> {
    let in_bar = |across, along| (6..9).contains(&across) && (2..13).contains(&along);
    let image = std::array::from_fn(|at| f32::from(in_bar(at / SIZE, at % SIZE) || in_bar(at % SIZE, at / SIZE)));
    let mut probabilities = [0.0; 4];
    // SAFETY: these are the model's weights, and C checks the arrays' sizes as it is compiled.
    let error = unsafe { classify(WEIGHTS.0.as_ptr(), &image, &mut probabilities) };
    if !error.is_null() {
        // SAFETY: it is a string in static storage.
        return Err(unsafe { CStr::from_ptr(error) }.to_string_lossy().into());
    }
    let best = (0..CLASSES.len()).max_by(|&a, &b| probabilities[a].total_cmp(&probabilities[b]));
    println!("{}", CLASSES[best.unwrap_or(0)]);
    Ok(())
}
