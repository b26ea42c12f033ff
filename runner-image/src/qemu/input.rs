//! The keyboard and the pointer in QEMU's words.

use playpen_api::keyboard::{Input, Key};
use serde_json::{Value, json};

pub(super) fn events(input: &Input) -> Vec<Value> {
    let key = |key: Key, is_down| json!({"type": "key", "data": {"down": is_down, "key": {"type": "number", "data": key.scan_code()}}});
    let button = |button, is_down| json!({"type": "btn", "data": {"down": is_down, "button": button}});
    // Its axes end at 32,767.
    let axis = |axis, value: u16| json!({"type": "abs", "data": {"axis": axis, "value": value / 2}});
    match *input {
        Input::KeyDown(it) => vec![key(it, true)],
        Input::KeyUp(it) => vec![key(it, false)],
        Input::Move(x, y) => vec![axis("x", x), axis("y", y)],
        Input::ButtonDown(it) => vec![button(it, true)],
        Input::ButtonUp(it) => vec![button(it, false)],
    }
}
