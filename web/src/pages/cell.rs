//! One cell of a run: its build commands and its readings.

use askama::Template;
use itertools::Itertools;
use perfbisect_core::model::{CellResult, Measurement, Run, SeriesId};
use perfbisect_engine::store::Store;
use serde::Deserialize;

use crate::display::DisplayNumber;
use crate::request::{HandlerResult, HtmlPage, PAGE_SIZE, Pager, RequestContext};

#[derive(Deserialize)]
struct CellQuery {
    workload: String,
    label: String,
}

#[derive(Template)]
#[template(path = "cell.html")]
struct CellPage<'a> {
    run: Run,
    cell: &'a CellResult,
    readings: Vec<(&'a Measurement, Option<SeriesId>)>,
    pager: Pager,
}

impl HtmlPage for CellPage<'_> {
    fn format_title(&self) -> String {
        format!("{} {}", self.cell.workload, self.cell.label)
    }
}

pub(crate) fn get_cell(request: &RequestContext, store: &Store) -> HandlerResult {
    let CellQuery { workload, label } = request.parse_query()?;
    let offset = request.parse_offset()?;
    let cell = request.load_resource("cell", |run| store.get_cell(run, &workload, &label))?;
    request.respond_with(&cell, || {
        let run = request
            .load_resource("run", |id| store.get_run_summary(id))?
            .head;
        let page_readings = cell
            .readings
            .iter()
            .skip(offset as usize)
            .take(PAGE_SIZE as usize);
        let readings = page_readings.map(|reading| {
            super::series::find_cell_series(store, &run, &cell, &reading.quantity)
                .map(|series| (reading, series))
        });
        Ok(CellPage {
            readings: readings.try_collect()?,
            pager: request.create_offset_pager(offset, cell.readings.len() as u32),
            run,
            cell: &cell,
        })
    })
}
