use tosac_middle::kernel::DotOp;

use super::*;

#[test]
fn a_list_is_ordered_by_capability() {
    let cpu = Cpu::from_name("x86-64-v3, portable,x86-64-v4,portable").unwrap();
    let expected = ["x86-64-v4", "x86-64-v3", "portable"].map(|name| Cpu::from_name(name).unwrap());
    assert_eq!(cpu.variants(), expected);
    for wrong in ["", "portable,", "cortex-m4,portable", "cortex-m0,cortex-m4"] {
        assert!(Cpu::from_name(wrong).is_err(), "{wrong}");
    }
}

#[test]
fn an_extension_comes_only_with_its_own_set() {
    let dots: Vec<_> = Cpu::from_name("wasm32").unwrap().variants().iter().map(Cpu::byte_dot).collect();
    assert_eq!(dots, [None, Some(DotOp::U8), Some(DotOp::I8Short)]);
    assert!(Cpu::from_name("wasm32-u8").is_err());
}

#[test]
fn each_built_in_processor_reads_back_from_its_description() {
    for set in instruction_sets() {
        let cpu = Cpu::from_name(set.name).unwrap();
        assert_eq!(parse(json!(cpu).to_string().as_bytes()).unwrap(), cpu);
    }
}

#[test]
fn a_description_changes_only_what_it_names() {
    let cpu = parse(br#"{"instruction_set": "armv8-a", "l2_bytes": 4194304, "costs": {"barrier": 90}}"#).unwrap();
    let mut expected = Cpu::from_name("armv8-a").unwrap();
    (expected.l2_bytes, expected.costs.barrier) = (4 << 20, 90.0);
    assert_eq!(cpu, expected);
}

#[test]
fn a_bad_description_is_refused() {
    let float = json!({"left": "f32", "right": "f32", "sums": "f32", "shape": [1, 4, 1], "cycles": 1});
    let bytes = json!({"left": "u8", "right": "i8", "sums": "i32", "shape": [1, 4, 4], "cycles": 1});
    let changes = [
        ("instruction_set", json!(3), "needs an instruction_set"),
        ("instruction_set", json!("portable */ -o ../x"), "unknown processor"),
        ("flags", json!(["-o", "x"]), "unknown field `flags`"),
        ("\u{1b}[2J", json!(1), "unknown field ` [2J`"),
        ("l1_bytes", json!(0), "between 1 KiB and 1 GiB"),
        ("l2_bytes", json!(u64::MAX), "between 1 KiB and 1 GiB"),
        ("aim", json!("least_ram"), "has code only for"),
        ("costs", json!({"tile": -1}), "tile must take between"),
        ("costs", json!({"tiles": 1}), "unknown field `tiles`"),
        ("multiplies", json!([float]), "the multiplies must be"),
        ("multiplies", json!([float, bytes]), "the multiplies must be"),
    ];
    for (key, value, expected) in changes {
        let mut description = json!({"instruction_set": "portable"});
        description[key] = value;
        let refusal = parse(description.to_string().as_bytes()).unwrap_err().to_string();
        assert!(refusal.contains(expected), "{description}: {refusal}");
    }
}
