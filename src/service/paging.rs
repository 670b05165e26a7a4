//! Pages of a list that is in memory as a whole. The cursor is the number of items before the page.

use crate::model::{Invalid, Page, Paging};
use crate::store::stray_cursor;

pub fn page_of<T>(all: Vec<T>, paging: &Paging) -> Result<Page<T>, Invalid> {
    let limit = paging.checked_limit()? as usize;
    let start: usize = paging.cursor.as_deref().map_or(Ok(0), str::parse).map_err(|_| stray_cursor())?;
    let next = Some(start.saturating_add(limit)).filter(|end| *end < all.len()).map(|end| end.to_string());
    Ok(Page { items: all.into_iter().skip(start).take(limit).collect(), next })
}
