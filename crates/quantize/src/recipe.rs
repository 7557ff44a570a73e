//! How each layer is quantized, and the file in which users write that down.

use std::path::Path;

use litesmith_ir::{Graph, Module, Node, Op, Result, ensure, error, settings};
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::Quantize;

const VERSION: u32 = 1;

/// What shares a scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Granularity {
    Tensor,
    Channel,
    Block,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Choice {
    pub mode: Quantize,
    pub granularity: Granularity,
}

#[derive(Clone, Debug, Default)]
pub struct Recipe {
    /// Of the layers that no rule names.
    pub mode: Quantize,
    /// Later ones override earlier ones.
    rules: Vec<Rule>,
}

#[derive(Clone, Debug)]
struct Rule {
    name: Option<WildMatch>,
    op: Option<String>,
    mode: Option<Quantize>,
    granularity: Option<Granularity>,
    optional: bool,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: Option<u32>,
    mode: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    layer: Vec<Entry>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: Option<String>,
    op: Option<String>,
    mode: Option<String>,
    granularity: Option<Granularity>,
    skip: Option<bool>,
    optional: Option<bool>,
}

fn mode_named(name: &str) -> Result<Quantize> {
    let found = Quantize::CHOICES.iter().find(|choice| choice.0 == name);
    found.map(|choice| choice.1).ok_or_else(|| {
        let names = Vec::from_iter(Quantize::CHOICES.iter().map(|choice| choice.0));
        error!("there is no mode `{name}`").note(format!("the modes are: {}", names.join(", ")))
    })
}

impl Rule {
    fn new(Entry { name, op, mode, granularity, skip, optional }: Entry) -> Result<Self> {
        ensure!(name.is_some() || op.is_some(), "it needs a `name` or an `op`");
        ensure!(
            mode.is_some() || granularity.is_some() || skip.is_some(),
            "it needs a `mode`, a `granularity` or `skip`"
        );
        ensure!(
            skip != Some(false),
            "`skip` can only be true; give a `mode` to undo an earlier one"
        );
        ensure!(skip.is_none() || mode.is_none(), "it has both `skip` and a `mode`");
        op.as_deref().map(Op::known_name).transpose()?;
        let mode = mode.as_deref().map(mode_named).transpose()?.or(skip.map(|_| Quantize::None));
        Ok(Self {
            name: name.as_deref().map(WildMatch::new),
            op,
            mode,
            granularity,
            optional: optional == Some(true),
        })
    }

    fn matches(&self, graph: &Graph, node: Node) -> bool {
        let names = graph.origin_of(node).names();
        self.op.as_ref().is_none_or(|op| op == graph.op_of(node).name())
            && self
                .name
                .as_ref()
                .is_none_or(|pattern| names.iter().any(|name| pattern.matches(name)))
    }

    fn entry(&self) -> Entry {
        Entry {
            name: self.name.as_ref().map(WildMatch::pattern),
            op: self.op.clone(),
            mode: self.mode.map(|mode| mode.name().into()),
            granularity: self.granularity,
            skip: None,
            optional: self.optional.then_some(true),
        }
    }
}

impl Recipe {
    pub fn uniform(mode: Quantize) -> Self {
        Self { mode, rules: Vec::new() }
    }

    pub fn read(path: &Path) -> Result<Self> {
        settings::read(path, Self::parse)
    }

    fn parse(text: &str) -> Result<Self> {
        let file: File = settings::parse(text)?;
        ensure!(
            file.version.is_none_or(|version| version == VERSION),
            "this litesmith reads recipes of version {VERSION}"
        );
        let rule = |(entry, number)| {
            Rule::new(entry).map_err(|error| error.context(format!("[[layer]] number {number}")))
        };
        Ok(Self {
            mode: file.mode.as_deref().map_or(Ok(Quantize::None), mode_named)?,
            rules: file.layer.into_iter().zip(1..).map(rule).collect::<Result<_>>()?,
        })
    }

    pub fn to_toml(&self) -> String {
        let layer = self.rules.iter().map(Rule::entry).collect();
        let file = File { version: Some(VERSION), mode: Some(self.mode.name().into()), layer };
        toml::to_string(&file).expect("a recipe has only strings and numbers")
    }

    /// Refuses a rule that applies to nothing, which is more likely a typo than meant.
    pub fn check(&self, module: &Module) -> Result<()> {
        let mut used = Vec::from_iter(self.rules.iter().map(|rule| rule.optional));
        for function in &module.functions {
            function.graph.walk(&mut |graph, node| {
                self.rules
                    .iter()
                    .zip(&mut used)
                    .for_each(|(rule, used)| *used = *used || rule.matches(graph, node));
            });
        }
        let Some(unused) = used.iter().position(|used| !used) else { return Ok(()) };
        let Entry { name, op, .. } = self.rules[unused].entry();
        let terms = [name.map(|name| format!("name `{name}`")), op.map(|op| format!("op `{op}`"))];
        Err(error!(
            "no layer has the recipe's {}",
            Vec::from_iter(terms.into_iter().flatten()).join(" and ")
        )
        .help("`litesmith opt MODEL --passes optimize` shows the layers; `*` stands for any text"))
    }

    /// Every mode that some layer may get.
    pub fn modes(&self) -> impl Iterator<Item = Quantize> {
        [self.mode].into_iter().chain(self.rules.iter().filter_map(|rule| rule.mode))
    }

    pub fn needs_ranges(&self) -> bool {
        self.modes().any(|mode| mode.activations().is_some())
    }

    /// The mode that a rule gives a node, if one does.
    pub(crate) fn stated_mode(&self, graph: &Graph, node: Node) -> Option<Quantize> {
        if graph.origin_of(node).names().first().is_some_and(|name| **name == *crate::rotate::TURN)
        {
            return Some(Quantize::None);
        }
        self.rules.iter().rev().find_map(|rule| rule.mode.filter(|_| rule.matches(graph, node)))
    }

    pub(crate) fn choice(&self, graph: &Graph, node: Node) -> Choice {
        let mode = self.stated_mode(graph, node).unwrap_or(self.mode);
        let usual =
            if mode == Quantize::WeightInt4 { Granularity::Block } else { Granularity::Channel };
        let stated = self
            .rules
            .iter()
            .rev()
            .find_map(|rule| rule.granularity.filter(|_| rule.matches(graph, node)));
        Choice { mode, granularity: stated.unwrap_or(usual) }
    }

    pub(crate) fn set_mode(&mut self, name: &str, op: &str, mode: Quantize) {
        self.rules.push(Rule {
            name: Some(WildMatch::new(name)),
            op: Some(op.into()),
            mode: Some(mode),
            granularity: None,
            optional: false,
        });
    }
}
