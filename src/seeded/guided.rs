//! Hands a fuzz test to libFuzzer, which only `scripts/fuzz` links in.

use std::cell::Cell;
use std::ffi::{CString, c_char, c_int};
use std::path::Path;
use std::{fs, mem, ptr, slice};

type Target = unsafe extern "C" fn(*const u8, usize) -> c_int;
type Driver = unsafe extern "C" fn(&mut c_int, &mut *const *const c_char, Target) -> c_int;

thread_local! {
    /// libFuzzer's callback takes no context.
    static CHECK: Cell<*const ()> = const { Cell::new(ptr::null()) };
}

/// `options` are libFuzzer's, one to a line, and the last is the folder of inputs. It ends the process.
pub fn run<F: Fn(&str)>(options: &str, samples: &[&str], check: F) {
    let corpus = Path::new(options.lines().last().expect("a folder"));
    for (index, sample) in samples.iter().enumerate() {
        fs::write(corpus.join(format!("sample-{index}")), sample).unwrap();
    }
    let words = ["fuzz"].into_iter().chain(options.lines()).map(|word| CString::new(word).unwrap());
    let words = Vec::from_iter(words);
    let pointers = Vec::from_iter(words.iter().map(|word| word.as_ptr()).chain([ptr::null()]));
    CHECK.set(ptr::from_ref(&check).cast());
    // SAFETY: libFuzzer documents this signature, and the words and `check` outlive the call.
    unsafe {
        let found = libc::dlsym(libc::RTLD_DEFAULT, c"LLVMFuzzerRunDriver".as_ptr());
        let driver = mem::transmute::<*mut libc::c_void, Option<Driver>>(found);
        let driver = driver.expect("a build by scripts/fuzz");
        driver(&mut (words.len() as c_int), &mut pointers.as_ptr(), call::<F>);
    }
}

/// A panic cannot leave this, so it aborts, and libFuzzer saves the input.
unsafe extern "C" fn call<F: Fn(&str)>(bytes: *const u8, length: usize) -> c_int {
    // SAFETY: libFuzzer passes an allocation of that length, on the thread where `run` set an `F`.
    let (bytes, check) =
        unsafe { (slice::from_raw_parts(bytes, length), &*CHECK.get().cast::<F>()) };
    check(&String::from_utf8_lossy(bytes));
    0
}
