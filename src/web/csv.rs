//! Tables as files for a spreadsheet.

use axum::response::{IntoResponse, Response};
use http::header;
use serde::Deserialize;
use serde_json::Value;
use utoipa::IntoParams;

use crate::model::words;

words! {
    Format {
        Json = "json",
        Csv = "csv",
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Wanted {
    /// Defaults to `json`.
    #[param(inline)]
    format: Option<Format>,
}

impl Wanted {
    pub fn is_csv(&self) -> bool {
        self.format == Some(Format::Csv)
    }
}

/// Null is an empty cell. Without its byte order mark, Excel would not read it as UTF-8.
pub fn download(name: &str, headings: &[&str], rows: impl IntoIterator<Item = Vec<Value>>) -> Response {
    let mut table = ::csv::Writer::from_writer(Vec::from("\u{feff}"));
    table.write_record(headings).expect("it is in memory");
    for row in rows {
        table.write_record(row.into_iter().map(cell)).expect("each row has a cell for each heading");
    }
    let file = format!("attachment; filename=\"{name}.csv\"");
    let headers = [(header::CONTENT_TYPE, "text/csv; charset=utf-8".into()), (header::CONTENT_DISPOSITION, file)];
    (headers, table.into_inner().expect("it is in memory")).into_response()
}

fn cell(value: Value) -> String {
    match value {
        Value::Null => String::new(),
        // A spreadsheet would take it for a formula.
        Value::String(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => format!("'{text}"),
        Value::String(text) => text,
        other => other.to_string(),
    }
}
