//! The differences between two sets of flags, applied in any subset, and the settings that make up
//! gcc's `-O` levels.

use std::collections::BTreeMap;

use itertools::Itertools;
use similar::{Algorithm, ChangeTag};

use crate::compiler::command_line;
use crate::model::{Culprit, CulpritKind, Family, Flags};
use crate::text::join_shell_args;

/// One flag: one argument, or an option and its value.
type Flag = Vec<String>;

/// The list of [`Flags`] that contains a flag.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum FlagList {
    Add,
    Remove,
    AddFor(Family),
}

#[derive(Debug, Clone)]
struct FlagSlot {
    list: FlagList,
    flag: Flag,
    /// `None` if both sides have the flag.
    condition: Option<FlagCondition>,
}

/// The change that adds or removes a flag.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct FlagCondition {
    change: usize,
    is_added: bool,
}

/// Both sides' flags merged in their order.
#[derive(Debug, Clone)]
pub struct FlagChanges {
    slots: Vec<FlagSlot>,
    change_count: usize,
}

impl FlagChanges {
    pub fn from_flags(good: &Flags, bad: &Flags) -> FlagChanges {
        FlagChanges::merge_lists(list_flags(good), list_flags(bad))
    }

    /// For a program's arguments, whose options are unknown: a non-option argument after an option
    /// is treated as its value.
    pub fn from_arguments(good: &[String], bad: &[String]) -> FlagChanges {
        let group_arguments = |args: &[String]| {
            let is_option_with_value = |a: &String, b: &String| {
                a.starts_with('-') && !a.contains('=') && !b.starts_with('-')
            };
            args.chunk_by(is_option_with_value)
                .map(|flag| (FlagList::Add, flag.to_vec()))
                .collect()
        };
        FlagChanges::merge_lists(group_arguments(good), group_arguments(bad))
    }

    fn merge_lists(good: Vec<(FlagList, Flag)>, bad: Vec<(FlagList, Flag)>) -> FlagChanges {
        let mut slots = Vec::new();
        let mut change_count = 0;
        // A removed flag and an added flag are one change if they have the same setting name.
        let mut unpaired = BTreeMap::new();
        let mut create_condition = |list: FlagList, flag: &Flag, is_added: bool| {
            let name = get_setting_name(flag);
            let change = match unpaired.remove(&(list, name.clone(), !is_added)) {
                Some(change) => change,
                None => {
                    unpaired.insert((list, name, is_added), change_count);
                    change_count += 1;
                    change_count - 1
                }
            };
            FlagCondition { change, is_added }
        };
        let operations = similar::capture_diff_slices(Algorithm::Myers, &good, &bad);
        for change in operations
            .iter()
            .flat_map(|operation| operation.iter_changes(&good, &bad))
        {
            let (list, flag) = change.value();
            let condition = match change.tag() {
                ChangeTag::Equal => None,
                ChangeTag::Delete => Some(create_condition(list, &flag, false)),
                ChangeTag::Insert => Some(create_condition(list, &flag, true)),
            };
            slots.push(FlagSlot {
                list,
                flag,
                condition,
            });
        }
        FlagChanges {
            slots,
            change_count,
        }
    }

    pub fn change_count(&self) -> usize {
        self.change_count
    }

    /// The good side's flags with `changes` applied.
    pub fn apply_changes(&self, changes: &[usize]) -> Flags {
        let mut flags = Flags::default();
        for slot in &self.slots {
            if slot
                .condition
                .is_none_or(|FlagCondition { change, is_added }| {
                    changes.contains(&change) == is_added
                })
            {
                let list = match slot.list {
                    FlagList::Add => &mut flags.add,
                    FlagList::Remove => &mut flags.remove,
                    FlagList::AddFor(family) => flags.by_family.entry(family).or_default(),
                };
                list.extend(slot.flag.iter().cloned());
            }
        }
        flags
    }

    pub fn to_culprit(&self, change: usize) -> Culprit {
        let find_slot = |is_added| {
            self.slots
                .iter()
                .find(|slot| slot.condition == Some(FlagCondition { change, is_added }))
        };
        let (slot, detail) = match (find_slot(false), find_slot(true)) {
            (Some(old), Some(new)) if old.flag == new.flag => {
                (new, "moved among the other flags".into())
            }
            (Some(old), Some(new)) => (new, format!("in place of {}", join_shell_args(&old.flag))),
            (None, Some(new)) if new.list == FlagList::Remove => {
                (new, "removed from the project's flags".into())
            }
            (None, Some(new)) => (new, "added".into()),
            (Some(old), None) if old.list == FlagList::Remove => {
                (old, "the project's own, no longer removed".into())
            }
            (Some(old), None) => (old, "removed".into()),
            (None, None) => panic!("change index {change} is out of range"),
        };
        Culprit::new(CulpritKind::Flag, slot.flag.join(" ")).with_detail(detail)
    }

    pub fn sets_level(&self, change: usize) -> bool {
        self.slots.iter().any(|slot| {
            slot.condition
                .is_some_and(|condition| condition.change == change)
                && get_setting_name(&slot.flag) == "-O"
        })
    }
}

fn list_flags(flags: &Flags) -> Vec<(FlagList, Flag)> {
    let by_family = flags
        .by_family
        .iter()
        .map(|(family, args)| (FlagList::AddFor(*family), args));
    let lists = [
        (FlagList::Remove, &flags.remove),
        (FlagList::Add, &flags.add),
    ]
    .into_iter()
    .chain(by_family);
    lists
        .flat_map(|(list, args)| {
            command_line::group_flags(args)
                .into_iter()
                .map(move |flag| (list, flag))
        })
        .collect()
}

/// The name of the setting that `flag` controls, without its value.
fn get_setting_name(flag: &[String]) -> String {
    match flag {
        [option, value] if option == "-D" || option == "-U" => {
            get_setting_name(&[format!("{option}{value}")])
        }
        [option, value] if value.starts_with('-') || value.contains('=') => {
            format!("{option} {}", get_setting_name(std::slice::from_ref(value)))
        }
        [arg] if arg.starts_with("-O") => "-O".into(),
        [arg] if arg.starts_with("-U") => arg.replacen('U', "D", 1),
        [arg] => {
            let name = arg.rsplit_once('=').map_or(arg.as_str(), |(name, _)| name);
            name.replacen("-fno-", "-f", 1).replacen("-mno-", "-m", 1)
        }
        args => args[..1].concat(),
    }
}

/// Parses two outputs of `gcc -Q --help=optimizers --help=params`. For each setting that differs,
/// returns the flags that select its first and its second value.
pub fn diff_level_settings(listings: [&str; 2]) -> Vec<[String; 2]> {
    let [old, new] = listings.map(|listing| {
        listing
            .lines()
            .filter_map(parse_setting_line)
            .collect::<BTreeMap<_, _>>()
    });
    let pairs = old
        .into_iter()
        .filter_map(|(name, flag)| Some([flag, new.get(name)?.clone()]));
    pairs.filter(|[old, new]| old != new).collect()
}

fn parse_setting_line(line: &str) -> Option<(&str, String)> {
    let (option, value) = line
        .split_whitespace()
        .collect_tuple()
        .filter(|(option, _)| option.starts_with('-'))?;
    // An option with a value is listed with the values that it takes.
    let name = option.split(['[', '<']).next()?;
    let flag = match value {
        "[enabled]" if !name.ends_with('=') => name.to_owned(),
        "[disabled]" if !name.ends_with('=') => format!("-fno-{}", name.strip_prefix("-f")?),
        _ if name.ends_with('=') && !value.starts_with(['[', '-']) => format!("{name}{value}"),
        _ => return None,
    };
    Some((name, flag))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse_flags(text: &str) -> Flags {
        Flags::from_added(text.split_whitespace())
    }

    #[test]
    fn flags_are_added_removed_and_replaced() {
        let good = parse_flags("-O2 -g -finline -DN=1 -mllvm -limit=5 -Wall");
        let bad = Flags {
            remove: vec!["-ffast-math".into()],
            ..parse_flags("-O3 -fno-inline -D N=2 -mllvm -other -Wall")
        };
        let changes = FlagChanges::from_flags(&good, &bad);
        let descriptions = (0..changes.change_count()).map(|change| changes.to_culprit(change));
        let descriptions = descriptions
            .map(|culprit| format!("{}: {}", culprit.name, culprit.detail.unwrap()))
            .collect_vec();
        let expected = [
            "-O3: in place of -O2",
            "-g: removed",
            "-fno-inline: in place of -finline",
            "-D N=2: in place of -DN=1",
            "-mllvm -limit=5: removed",
            "-ffast-math: removed from the project's flags",
            "-mllvm -other: added",
        ];
        assert_eq!(descriptions, expected);
        assert_eq!(
            changes.apply_changes(&[1, 6]),
            parse_flags("-O2 -finline -DN=1 -mllvm -limit=5 -mllvm -other -Wall")
        );
    }

    #[test]
    fn level_expands_to_switches_values_and_parameters() {
        let listing = |state, model, limit| {
            format!(
                "The following options control optimizations:\n  -O<number>   \n  -fdce   \
                 \t\t[enabled]\n  -fpeel-loops   \t\t[{state}]\n  \
                 -fvect-cost-model=[dynamic|very-cheap] \t{model}\n  \
                 --param=max-inline-insns-auto=<0,65536> \t{limit}\n"
            )
        };
        let parts = diff_level_settings([
            &listing("disabled", "very-cheap", 15),
            &listing("enabled", "dynamic", 30),
        ]);
        let expected = [
            [
                "--param=max-inline-insns-auto=15",
                "--param=max-inline-insns-auto=30",
            ],
            ["-fno-peel-loops", "-fpeel-loops"],
            ["-fvect-cost-model=very-cheap", "-fvect-cost-model=dynamic"],
        ];
        assert_eq!(parts, expected);
    }

    proptest! {
        #![proptest_config(crate::create_proptest_config())]
        #[test]
        fn no_change_is_the_good_side_and_all_are_the_bad_one(
            good in "(-O[12] |-f(no-)?[ab] |-DX=[12] |-mllvm -[xy] ){0,8}",
            bad in "(-O[12] |-f(no-)?[ab] |-DX=[12] |-mllvm -[xy] ){0,8}",
        ) {
            let changes = FlagChanges::from_flags(&parse_flags(&good), &parse_flags(&bad));
            prop_assert_eq!(changes.apply_changes(&[]), parse_flags(&good));
            prop_assert_eq!(
                changes.apply_changes(&(0..changes.change_count()).collect_vec()),
                parse_flags(&bad)
            );
        }
    }
}
