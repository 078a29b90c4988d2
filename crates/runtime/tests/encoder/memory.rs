//! Memory depends neither on the number of texts nor on the length of one.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use datafusion_predict_runtime::Values;

use crate::support::{BERT, Encoder, Folder};

thread_local! {
    /// The bytes that this thread holds, and the most that it has held.
    static HELD: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct Counted;

#[global_allocator]
static ALLOCATOR: Counted = Counted;

fn count(change: isize) {
    let (now, most) = HELD.get();
    HELD.set((now + change, most.max(now + change)));
}

// SAFETY: `System` does the work, and `count` neither allocates nor unwinds.
unsafe impl GlobalAlloc for Counted {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promises are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: `pointer` came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn peak_bytes(encoder: &Encoder, text: &str, copies: usize) -> isize {
    encoder.embed(&[text]).unwrap();
    let (texts, mut vectors) = (vec![Some(text); copies], vec![0.0; copies * encoder.0.signature().outputs]);
    HELD.set((0, 0));
    encoder.0.run(&[Values::Text(&texts)], &mut vectors).unwrap();
    HELD.get().1
}

#[test]
fn more_texts_take_no_more_memory() {
    let encoder = Folder::of(BERT).load().unwrap();
    let [few, many] = [300, 3000].map(|copies| peak_bytes(&encoder, "How do I get a refund?", copies));
    assert!(few > 0 && many <= few + few / 20, "{few} bytes, then {many}");
}

#[test]
fn only_the_start_of_a_long_text_is_tokenized() {
    for (name, words) in [
        (BERT, "The parcel came late. "),
        (BERT, "退款政策"),
        ("encoders/roberta", "The parcel came late. "),
        ("encoders/xlm_roberta", "The parcel came late. "),
    ] {
        let peak = peak_bytes(&Folder::of(name).load().unwrap(), &words.repeat(200_000), 1);
        assert!(peak < 1 << 20, "{name} took {peak} bytes");
    }
}

#[test]
fn only_the_start_of_a_long_word_is_tokenized() {
    let word = "refundparcel".repeat(400_000);
    for name in [BERT, "encoders/roberta", "encoders/xlm_roberta"] {
        let peak = peak_bytes(&Folder::of(name).load().unwrap(), &word, 1);
        assert!(peak < 1 << 20, "{name} took {peak} bytes");
    }
}

#[test]
fn a_text_whose_start_settles_nothing_is_refused() {
    let text = "\u{7}".repeat(10 << 20) + "refund";
    let message = Folder::of(BERT).load().unwrap().embed(&[&text]).unwrap_err().to_string();
    assert!(message.contains("too few word breaks"), "{message}");
}
