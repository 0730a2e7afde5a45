//! An include list and an exclude list, each of which may name thousands of tables one by one.

use std::collections::{BTreeMap, BTreeSet};

use super::pattern::Pattern;

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub include: Patterns,
    pub exclude: Patterns,
}

/// The places of a pattern's dots, and its other characters.
type Plain = BTreeMap<Vec<usize>, BTreeSet<String>>;

#[derive(Clone, Debug, Default)]
pub struct Patterns {
    all: Vec<Pattern>,
    /// Those that are only characters and dots, by their length.
    plain: BTreeMap<usize, Plain>,
    /// The places of the others.
    others: Vec<usize>,
}

impl From<Vec<Pattern>> for Patterns {
    fn from(all: Vec<Pattern>) -> Self {
        let (mut plain, mut others) = (BTreeMap::<_, Plain>::new(), Vec::new());
        for (at, pattern) in all.iter().enumerate() {
            let Some(chars) = pattern.plain() else {
                others.push(at);
                continue;
            };
            let dots = (0..chars.len()).filter(|at| chars[*at].is_none()).collect();
            plain.entry(chars.len()).or_default().entry(dots).or_default().insert(chars.iter().flatten().collect());
        }
        Self { all, plain, others }
    }
}

impl std::ops::Deref for Patterns {
    type Target = [Pattern];

    fn deref(&self) -> &[Pattern] {
        &self.all
    }
}

impl<'a> IntoIterator for &'a Patterns {
    type Item = &'a Pattern;
    type IntoIter = std::slice::Iter<'a, Pattern>;

    fn into_iter(self) -> Self::IntoIter {
        self.all.iter()
    }
}

impl Patterns {
    /// Whether any matches. `None` if that is unknown.
    fn answer(&self, name: &str) -> Option<bool> {
        if self.all.first().is_some_and(Pattern::has_failed) {
            return None;
        }
        let is_named = |(dots, names): (&Vec<usize>, &BTreeSet<String>)| {
            let kept = name.chars().enumerate().filter(|(at, c)| !dots.contains(at) || *c == '\n');
            names.contains(&kept.map(|(_, c)| c.to_ascii_lowercase()).collect::<String>())
        };
        if self.plain.get(&name.chars().count()).is_some_and(|plain| plain.iter().any(is_named)) {
            return Some(true);
        }
        self.others.iter().map(|at| self.all[*at].answer(name)).find(|it| *it != Some(false)).unwrap_or(Some(false))
    }
}

impl Filter {
    pub fn admits(&self, name: &str) -> bool {
        (self.include.is_empty() || self.include.answer(name) == Some(true)) && self.exclude.answer(name) == Some(false)
    }

    /// The same for filters that are written alike.
    pub fn spelling(&self) -> String {
        format!("{:?}", [&self.include, &self.exclude].map(|side| side.iter().map(Pattern::source).collect::<Vec<_>>()))
    }
}

#[test]
fn a_list_of_names_matches_as_their_regular_expressions_do() {
    let names = ["public.a", "PUBLIC.A", "public_a", "publicéa", "public\na", "public.ab", "s.t$1", "s.t", "s-x.t", ""];
    for source in ["public.a", r"public\.a", "Public..b", r"s.t\$1", "s-x.t", r"\Qs.t\E", "s.t|public.ab"] {
        let (pattern, regex) = (Pattern::caseless(source).unwrap(), Pattern::caseless(&format!("({source})")).unwrap());
        let filter = Filter { include: vec![pattern.clone()].into(), ..Filter::default() };
        for name in names {
            assert_eq!([filter.admits(name), pattern.matches(name)], [regex.matches(name); 2], "{source} and {name:?}");
        }
    }
}
