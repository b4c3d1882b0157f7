//! The names of a classifier's classes, from a file as people save it.

mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::Value;
use tosac_middle::{bail, ensure, error};

use crate::Result;

const MOST_BYTES: usize = 16 << 20;
/// Names for a class 0 that stands for nothing, in lower case.
const BACKGROUND_NAMES: [&str; 5] = ["background", "__background__", "_background_", "dummy", "???"];
/// TensorFlow's ImageNet models have one more class than this, a background, in front.
const IMAGENET_CLASSES: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Label {
    pub name: String,
    /// A WordNet id that stood before the name, such as `n01440764`.
    pub synset: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Labels {
    /// One for each class, in order.
    Listed(Vec<Label>),
    /// Each with the number of its class. Some classes may have none.
    Numbered(BTreeMap<usize, Label>),
}

impl Label {
    fn new(text: &str) -> Self {
        let (synset, name) = match first_column(text) {
            Some((synset, name)) if is_synset(synset) => (Some(synset.into()), name),
            _ => (None, text),
        };
        Self { name: unquoted(name), synset }
    }

    /// Whether a word is this label's name, one of the synonyms in it, or its WordNet id.
    pub fn answers_to(&self, word: &str) -> bool {
        self.name == word || self.synset.as_deref() == Some(word) || self.name.split(',').any(|own| own.trim() == word)
    }
}

impl Labels {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&crate::tensor_file::contents(path)?).map_err(|cause| cause.within(path.display()))
    }

    pub fn from_names(names: &[String]) -> Self {
        Self::Listed(names.iter().map(|name| Label { name: name.clone(), synset: None }).collect())
    }

    /// Lines of names, perhaps after a number or a WordNet id; a table; or JSON: a list, or an object such as `id2label`.
    pub fn parse(file: &[u8]) -> Result<Self> {
        ensure!(file.len() <= MOST_BYTES, "it is over the limit of {MOST_BYTES} bytes for labels");
        if let kind @ (crate::FileKind::Foreign(_) | crate::FileKind::Npy) = crate::FileKind::of(file) {
            bail!("it is not a list of names. It is {}", kind.description().unwrap_or_default());
        }
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(file);
        ensure!(!is_malformed && !text.contains('\0'), "it is not text in UTF-8: save the labels in that encoding");
        ensure!(!text.trim().is_empty(), "it holds no labels");
        let starts_as_json =
            |mark| text.trim_start().strip_prefix(mark).is_some_and(|rest| rest.trim_start().starts_with('"'));
        match serde_json::from_str::<Value>(&text) {
            Ok(json) if json.is_array() || json.is_object() => from_json(json.get("id2label").unwrap_or(&json)),
            Err(cause) if starts_as_json('{') || starts_as_json('[') => bail!("it is not valid JSON: {cause}"),
            _ if text.starts_with('{') => from_lines(&text),
            _ => table::parse(&text)?.map_or_else(|| from_lines(&text), Ok),
        }
    }

    /// One label for each of so many classes.
    pub fn for_classes(&self, classes: usize) -> Result<Vec<Label>> {
        let labels = match self {
            Self::Listed(labels) => labels,
            Self::Numbered(labels) => return numbered_for_classes(labels, classes),
        };
        let named: Vec<Label> = labels.iter().filter(|label| !label.name.is_empty()).cloned().collect();
        let is_background = |label: &Label| BACKGROUND_NAMES.contains(&label.name.to_lowercase().as_str());
        Ok(match &named[..] {
            _ if named.len() == classes => named,
            _ if labels.len() == classes => labels.clone(),
            [first, rest @ ..] if rest.len() == classes && is_background(first) => rest.into(),
            [first, ..]
                if (named.len(), classes) == (IMAGENET_CLASSES, IMAGENET_CLASSES + 1) && !is_background(first) =>
            {
                [vec![Label::new("background")], named].concat()
            }
            _ => bail!("there are {} labels for {classes} classes", named.len()),
        })
    }
}

/// Numbers without gaps are a list, whether they count from 0 or from 1.
fn numbered_for_classes(labels: &BTreeMap<usize, Label>, classes: usize) -> Result<Vec<Label>> {
    let (first, last) = (labels.keys().next().copied().unwrap_or(0), labels.keys().next_back().copied().unwrap_or(0));
    let names_all_but_background = first == 1 && last.saturating_add(1) == classes;
    if first <= 1 && (last - first).saturating_add(1) == labels.len() && !names_all_but_background {
        return Labels::Listed(labels.values().cloned().collect()).for_classes(classes);
    }
    ensure!(last < classes, "a label has the number {last}, but there are {classes} classes");
    Ok((0..classes).map(|class| labels.get(&class).cloned().unwrap_or_default()).collect())
}

fn numbered(labels: Vec<(usize, Label)>) -> Result<Labels> {
    let mut by_class = BTreeMap::new();
    for (class, label) in labels {
        ensure!(by_class.insert(class, label).is_none(), "two labels have the number {class}");
    }
    Ok(Labels::Numbered(by_class))
}

fn from_json(json: &Value) -> Result<Labels> {
    let label = |value: &Value| match value {
        Value::String(name) => Some(Label { name: name.clone(), synset: None }),
        // Keras's class index has pairs of a WordNet id and a name.
        Value::Array(pair) => {
            Some(Label { name: pair.get(1)?.as_str()?.into(), synset: Some(pair[0].as_str()?.into()) })
        }
        _ => None,
    };
    let entry = |(key, value): (&String, &Value)| match value.as_u64() {
        Some(class) => Some((class as usize, label(&key.as_str().into())?)),
        None => Some((key.parse().ok()?, label(value)?)),
    };
    let labels = match json {
        Value::Array(names) => names.iter().map(label).collect::<Option<_>>().map(|all| Ok(Labels::Listed(all))),
        Value::Object(entries) => entries.iter().map(entry).collect::<Option<_>>().map(numbered),
        _ => None,
    };
    labels.ok_or_else(|| error!("its JSON is neither a list of names nor a map such as a config.json's id2label"))?
}

fn from_lines(text: &str) -> Result<Labels> {
    let text = text.trim_end().replace("\r\n", "\n");
    // A printed Python dictionary has a number and a name on each line too.
    let dictionary = text.strip_prefix('{').and_then(|text| text.strip_suffix('}'));
    let lines = || dictionary.unwrap_or(&text).split(['\n', '\r']).map(str::trim);
    let with_numbers = |columns: Columns| {
        let rows = lines().map(|line| line.trim_matches([',', ';'])).filter(|line| !line.is_empty());
        let row = |line| columns(line).and_then(|(number, name)| Some((parse_number(number)?, Label::new(name))));
        let rows: Vec<_> = rows.map(row).collect();
        // Above rows that count from 0, a line without a number is a header.
        let has_header = matches!(rows[..], [None, ..]) && rows.iter().flatten().any(|(class, _)| *class == 0);
        let rows: Vec<_> = rows.into_iter().skip(usize::from(has_header)).collect::<Option<_>>()?;
        // Names may start with a number too, as "10 cents" does, or differ in little else, as "1 star" to "5 stars".
        let distinct = rows.iter().map(|(_, label)| &label.name).collect::<BTreeSet<_>>().len();
        (rows.iter().any(|(class, _)| *class <= 1) && 2 * distinct > rows.len()).then_some(rows)
    };
    match with_numbers(first_column).or_else(|| with_numbers(last_column)) {
        Some(rows) => numbered(rows),
        None => Ok(Labels::Listed(lines().map(Label::new).collect())),
    }
}

/// Takes one column from a line, and also gives the rest.
type Columns = fn(&str) -> Option<(&str, &str)>;

/// A space does not separate it, as in "type 1".
fn last_column(line: &str) -> Option<(&str, &str)> {
    line.rsplit_once([',', ';', '\t']).map(|(rest, last)| (last.trim().trim_matches('"'), rest.trim()))
}

/// A line's first word, and what follows its separator.
fn first_column(line: &str) -> Option<(&str, &str)> {
    let is_separator = |character: char| character.is_whitespace() || ",;:".contains(character);
    let (first, rest) = line.split_once(is_separator)?;
    Some((first.trim_matches('"'), rest.trim_start_matches(is_separator))).filter(|(_, rest)| !rest.is_empty())
}

fn is_synset(word: &str) -> bool {
    word.len() == 9 && word.strip_prefix('n').and_then(parse_number).is_some()
}

fn parse_number(word: &str) -> Option<usize> {
    word.parse().ok().filter(|_| !word.starts_with('+'))
}

fn unquoted(text: &str) -> String {
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(text).into()
}
