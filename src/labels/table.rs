//! Labels in columns, as a spreadsheet or pandas saves them.
//!
//! Names may hold commas too, as ImageNet's do. So text is a table only if a header names its columns, or if all its
//! lines have the same number of them.

use std::collections::BTreeSet;

use tosac_middle::{bail, ensure, error};

use super::{Label, Labels, is_synset, parse_number, unquoted};
use crate::Result;

/// In the order of preference, and as [`plain_heading`] gives them.
const NAME_HEADINGS: [&str; 8] =
    ["displayname", "name", "classname", "labelname", "categoryname", "label", "class", "category"];
const NUMBER_HEADINGS: [&str; 8] = ["index", "classindex", "idx", "classid", "labelid", "id", "label", "class"];

/// Each column is searched over all rows, however short they are.
const MOST_COLUMNS: usize = 256;

type Row = Vec<String>;

struct Table {
    /// Empty if there is no header.
    headings: Row,
    rows: Vec<Row>,
    width: usize,
}

/// `None` if the text is no table.
pub(super) fn parse(text: &str) -> Result<Option<Labels>> {
    for delimiter in *b"\t;," {
        if let Some(labels) = Table::split(text, delimiter)?.and_then(|table| table.labels().transpose()) {
            return labels.map(Some);
        }
    }
    Ok(None)
}

impl Table {
    fn split(text: &str, delimiter: u8) -> Result<Option<Self>> {
        let mut reader = csv::ReaderBuilder::new();
        let reader = reader.delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes());
        let rows = reader.into_deserialize().collect::<Result<Vec<Row>, _>>();
        let mut rows = rows.map_err(|cause| error!("its columns cannot be read: {cause}"))?;
        rows.retain(|row| filled_cells(row) > 0);
        let headings = take_header(&mut rows);
        let width = if headings.is_empty() { rows.first().map_or(0, Vec::len) } else { headings.len() };
        let is_table = if headings.is_empty() {
            rows.len() > 1 && width > 1 && rows.iter().all(|row| row.len() == width)
        } else if let Some(row) = rows.iter().find(|row| row.len() > width && filled_cells(&row[width..]) > 0) {
            // Beside a number alone, the rest of the line is the name.
            let line = row.join(&char::from(delimiter).to_string());
            ensure!(width == 2, "the line {line:?} has more columns than the header: put its name in double quotes");
            false
        } else {
            !rows.is_empty()
        };
        ensure!(!is_table || width <= MOST_COLUMNS, "it is over the limit of {MOST_COLUMNS} columns for labels");
        let headings = headings.iter().map(|heading| plain_heading(heading)).collect();
        Ok(is_table.then_some(Self { headings, rows, width }))
    }

    /// `None` if what looks like columns is parts of names.
    fn labels(&self) -> Result<Option<Labels>> {
        let numbers = self.column(&NUMBER_HEADINGS, |column| self.counts_classes(column));
        let synsets = self.column(&[], |column| self.cells(column).all(is_synset));
        let is_free =
            |column| ![numbers, synsets].contains(&Some(column)) && self.cells(column).any(|cell| !cell.is_empty());
        let is_text =
            |column| is_free(column) && self.cells(column).any(|cell| !cell.is_empty() && cell.parse::<f64>().is_err());
        let names = self.column(&NAME_HEADINGS, is_text).or_else(|| self.column(&NAME_HEADINGS, is_free));
        let Some(names) = names.or(synsets).filter(|_| !self.splits_names(numbers.is_some())) else { return Ok(None) };
        if numbers.is_none() {
            self.refuse_broken_numbers()?;
        }
        if numbers.is_none() && synsets.is_none() {
            return super::from_lines(&self.cells(names).collect::<Vec<_>>().join("\n")).map(Some);
        }
        let label = |row: &Row| match synsets {
            Some(synsets) => Label { name: unquoted(cell(row, names)), synset: Some(cell(row, synsets).into()) },
            None => Label::new(cell(row, names)),
        };
        let labels = self.rows.iter().map(label);
        Ok(Some(match numbers {
            Some(numbers) => super::numbered(self.cells(numbers).filter_map(number).zip(labels).collect())?,
            None => Labels::Listed(labels.collect()),
        }))
    }

    /// A delimiter with a space after it is punctuation, unless the table has numbers and is typed so throughout.
    fn splits_names(&self, has_numbers: bool) -> bool {
        let later_cells = || self.rows.iter().flat_map(|row| &row[1..]).filter(|cell| !cell.trim().is_empty());
        let is_spaced = |cell: &String| cell.starts_with(' ');
        self.headings.is_empty() && later_cells().any(is_spaced) && !(has_numbers && later_cells().all(is_spaced))
    }

    /// Of the columns that fit, the one with the best of these headings, or else the first.
    fn column(&self, wanted: &[&str], fits: impl Fn(usize) -> bool) -> Option<usize> {
        let preference = |&column: &usize| {
            wanted.iter().position(|&heading| heading == cell(&self.headings, column)).unwrap_or(wanted.len())
        };
        (0..self.width).filter(|&column| fits(column)).min_by_key(preference)
    }

    /// Other columns may hold numbers too, but those of classes start at 0 or 1.
    fn counts_classes(&self, column: usize) -> bool {
        least_number(&self.rows, column).is_some_and(|least| least <= 1)
    }

    /// A column that counts the classes but for a few cells would pass for their names, or lose their order.
    fn refuse_broken_numbers(&self) -> Result<()> {
        for column in (0..self.width).filter(|&column| !NAME_HEADINGS.contains(&cell(&self.headings, column))) {
            let classes: BTreeSet<usize> = self.cells(column).filter_map(number).collect();
            let mostly_counts = 2 * classes.len() > self.rows.len() && classes.last() <= Some(&self.rows.len());
            if let Some(odd) = self.cells(column).find(|cell| mostly_counts && number(cell).is_none()) {
                bail!("column {} numbers the classes, but holds {odd:?}: give every class its number", column + 1);
            }
        }
        Ok(())
    }

    fn cells(&self, column: usize) -> impl Iterator<Item = &str> {
        self.rows.iter().map(move |row| cell(row, column))
    }
}

/// Removes the header and any titles above the table. Gives no headings if there is no header.
fn take_header(rows: &mut Vec<Row>) -> Row {
    // pandas leaves the heading of its index empty.
    let is_title = |row: &Row| filled_cells(row) == 1 && !cell(row, 0).is_empty() && number(&row[0]).is_none();
    let Some(start) = rows.iter().position(|row| !is_title(row)) else { return Row::new() };
    let counts_from = |least: usize, rows: &[Row]| {
        (0..rows.first().map_or(0, Vec::len)).any(|column| least_number(rows, column).is_some_and(|own| own <= least))
    };
    let is_usual = |cell: &&String| NAME_HEADINGS.iter().chain(&NUMBER_HEADINGS).any(|own| plain_heading(cell) == *own);
    // A class may be called "label" too, so one usual heading is enough only in the first line.
    let usual = rows[start].iter().filter(is_usual).count();
    let has_text_only = rows[start].len() > 1 && rows[start].iter().all(|cell| number(cell).is_none());
    if has_text_only && (usual > usize::from(start > 0) || counts_from(usual.min(1), &rows[start + 1..])) {
        return rows.drain(..=start).next_back().unwrap_or_default();
    }
    if rows[start].len() > 1 && counts_from(0, &rows[start..]) {
        rows.drain(..start);
    }
    Row::new()
}

/// `None` unless the column holds only numbers.
fn least_number(rows: &[Row], column: usize) -> Option<usize> {
    rows.iter().map(|row| number(cell(row, column))).collect::<Option<Vec<_>>>()?.into_iter().min()
}

fn plain_heading(heading: &str) -> String {
    heading.to_lowercase().replace([' ', '_', '-'], "")
}

fn cell(row: &[String], column: usize) -> &str {
    row.get(column).map_or("", |cell| cell.trim())
}

fn number(cell: &str) -> Option<usize> {
    parse_number(cell.trim())
}

fn filled_cells(row: &[String]) -> usize {
    row.iter().filter(|cell| !cell.trim().is_empty()).count()
}
