//! A conversion or a comparison as one HTML page. `facts` and `rows` gather what is to be said,
//! `advice` draws conclusions, and `page` and `plot` show both.

mod advice;
mod facts;
mod figures;
mod page;
mod plot;
mod rows;

use std::io::Write;
use std::path::{Path, PathBuf};

use litesmith_ir::{Module, error};
use litesmith_target::Target;

pub(crate) use self::advice::Conversion;
pub(crate) use self::facts::Baseline;
use self::facts::{Facts, Subject};
use crate::compare::{align_layers, compare_modules};
use crate::output::{Draft, Output};
use crate::{
    CompareOptions, Comparison, Data, Diagnostic, Fault, Format, Options, Quantize, Result, source,
};

pub(crate) struct Report {
    pub file: Output,
    /// Without their folders, so that a page can be shared.
    names: [String; 2],
}

impl Report {
    pub fn of_conversion(model: &Path, output: &Path, options: &Options) -> Result<Option<Self>> {
        let Some(path) = &options.report else { return Ok(None) };
        let Options { recipe, save_recipe, save_statistics, statistics, .. } = options;
        let others = [recipe, save_recipe, save_statistics].into_iter().flatten().chain(statistics);
        let mut others = Vec::from_iter(others.chain(&options.selection.definitions).cloned());
        others.extend(source::files(model).into_iter().chain(file_of(&options.calibration)));
        others.extend(options.targets.iter().map(PathBuf::from).filter(|path| path.is_file()));
        others.extend(options.metadata.labels.iter().map(|(_, file)| file.clone()));
        others.push(output.into());
        if options.format_for(output)? == Format::C {
            others.push(output.with_extension("h"));
        }
        Self::new(path, [model, output], &others).map(Some)
    }

    pub fn of_comparison(models: [&Path; 2], options: &CompareOptions) -> Result<Option<Self>> {
        let mut others = models.map(source::files).concat();
        others.extend(options.selection.definitions.iter().cloned().chain(file_of(&options.data)));
        options.report.as_deref().map(|path| Self::new(path, models, &others)).transpose()
    }

    /// Checks the destination, which must be none of the `others`, before any work is done.
    fn new(path: &Path, models: [&Path; 2], others: &[PathBuf]) -> Result<Self> {
        let file = Output::new(path)?;
        if let Some(other) = others.iter().find(|other| file.lies_in(other)) {
            return Err(error!("the report would overwrite {} or be part of it", other.display())
                .help("give `--report` another path")
                .blame(Fault::Output));
        }
        let name = |path: &Path| path.file_name().unwrap_or(path.as_os_str()).display().to_string();
        Ok(Self { file, names: models.map(name) })
    }

    /// `source` is the model as it was read. One that cannot be run still gets a page.
    pub fn draft_conversion(
        &self,
        conversion: Conversion,
        source: &Module,
        warnings: Vec<Diagnostic>,
    ) -> Result<Draft> {
        let Conversion { module, options, format, target, summary, baseline, .. } = conversion;
        let is_placed = !matches!(format, Format::Stablehlo | Format::SavedModel);
        let mode = baseline.map_or(Quantize::None, |own| own.settings.recipe.mode);
        let mut choices = vec![("format", format.name().into()), ("quantize", mode.name().into())];
        choices.extend(baseline.map(|_| ("effort", options.effort.name().into())));
        choices.extend(is_placed.then(|| ("target", target.name())));
        choices.extend(
            summary.oldest_runtime.iter().map(|own| ("runtime", format!("{own} or newer"))),
        );
        let subject = Subject {
            is_conversion: true,
            names: self.names.clone(),
            bytes: [summary.bytes_before, summary.bytes_after],
            ops: [summary.ops_before, summary.ops_after],
            choices,
            reference: if baseline.is_some() {
                "the model before it was quantized"
            } else {
                "the source"
            },
            data: options.calibration.as_ref().map(|_| "the calibration data"),
            micro: summary.micro.clone(),
            warnings,
        };
        let compared = measure(conversion, source);
        let (compared, blamed) = (
            compared.as_deref().map_err(Clone::clone),
            baseline.map_or(&[][..], |own| &own.blamed),
        );
        let compared = compared.map(|all| all.iter().enumerate().collect());
        let placement = is_placed.then(|| target.place(module));
        let facts = Facts::gather(subject, module, placement, compared, blamed);
        self.draft(&page::render(&facts, &conversion.advice(&facts)))
    }

    /// The page lists the ops of the second model as `running` has them. Each comparison is of its
    /// function with that index.
    pub fn write_comparison(
        &self,
        models: [&Path; 2],
        ops: [usize; 2],
        running: &Module,
        compared: Vec<(usize, &Comparison)>,
        options: &CompareOptions,
    ) -> Result<()> {
        let target = Target::cpu();
        let subject = Subject {
            is_conversion: false,
            names: self.names.clone(),
            bytes: models.map(source::size),
            ops,
            choices: vec![("target", target.name())],
            reference: "the first model's",
            data: options.data.as_ref().map(|_| "the data that was given"),
            micro: None,
            warnings: Vec::new(),
        };
        let facts = Facts::gather(subject, running, Some(target.place(running)), Ok(compared), &[]);
        self.file
            .replace_with(self.draft(&page::render(&facts, &advice::after_comparison(&facts)))?)
    }

    fn draft(&self, page: &str) -> Result<Draft> {
        self.file.draft(page.len() as u64, |mut file| file.write_all(page.as_bytes()))
    }
}

fn file_of(data: &Option<Data>) -> Option<PathBuf> {
    match data {
        Some(Data::Path(path)) if path.is_file() => Some(path.clone()),
        _ => None,
    }
}

/// One comparison for each function, on the samples that the summary's figures are of.
fn measure(conversion: Conversion, source: &Module) -> Result<Vec<Comparison>> {
    let Conversion { module, options, summary, baseline, .. } = conversion;
    let how = CompareOptions {
        data: options.calibration.clone(),
        images: options.images.clone(),
        samples: summary.accuracy.iter().map(|(_, assessment)| assessment.samples).max(),
        layers: true,
        ..CompareOptions::default()
    };
    let Some(baseline) = baseline else {
        let mut source = source.clone();
        align_layers(&mut source)?;
        return compare_modules(&source, module, &how);
    };
    let mut compared = compare_modules(&baseline.float, module, &how)?;
    // The last rewrites and a model's state can move a figure a little, and the summary's stands.
    for (comparison, (_, assessment)) in compared.iter_mut().zip(&summary.accuracy) {
        for (name, error) in &mut comparison.outputs {
            let assessed = assessment.outputs.iter().find(|(own, _)| own == name);
            *error = assessed.map_or(*error, |(_, assessed)| *assessed);
        }
    }
    Ok(compared)
}
