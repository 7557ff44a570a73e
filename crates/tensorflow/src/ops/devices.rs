//! Ops that place work on devices, or join the devices' results.
//!
//! A cluster's ops stand in the graph like any others, so flattening it is dropping its markers.

use super::prelude::*;

pub const OPS: Table = &[
    (
        "XlaSharding XlaOptimizationBarrier XlaClusterOutput TPUAnnotateTensorsWithDynamicShape",
        super::plumbing::pass_on,
    ),
    ("XlaSetBound", |n| Ok([n.item(0)?].into())),
    ("TPUReplicateMetadata TPUCompilationResult", |_| many([])),
    ("TPUOrdinalSelector", |n| one(n.vector(&[0]))),
    ("TPUReplicatedInput TPUReplicatedOutput", |n| {
        if n.inputs.len() != 1 || n.int_or("num_replicas", 1)? != 1 {
            return Err(error!("it feeds several replicas from one graph")
                .help("export the function that one replica runs"));
        }
        super::plumbing::pass_on(n)
    }),
    ("TPUPartitionedCall", |n| {
        n.inputs.pop();
        super::plumbing::inline(n)
    }),
    ("XlaLaunch", super::plumbing::inline),
    ("XlaAllReduce CrossReplicaSum", |n| {
        let (groups, how) = (groups_at(n, 1)?, n.text("reduce_op")?);
        all_reduce(
            n,
            groups,
            if how.is_empty() || how == "Mean" { "Add" } else { &how },
            how == "Mean",
        )
    }),
    ("CollectiveAssignGroupV2", |n| {
        let groups = groups_at(n, 0)?;
        let size = groups[0].len() as i64;
        n.importer.collective.agree(Group { size, key: 0, groups })?;
        many([size, 0].map(|number| n.scalar(DType::I32, number as f64)))
    }),
    ("CollectiveReduceV2", |n| {
        let (size, key) = (n.number_at(1, "the group's size")?, n.number_at(2, "the group's key")?);
        collective(n, size, key)
    }),
    ("CollectiveReduce", |n| collective(n, n.int_or("group_size", 0)?, n.int_or("group_key", 0)?)),
];

/// More than any machine has.
const MOST_REPLICAS: i64 = 1 << 16;

#[derive(PartialEq)]
struct Group {
    size: i64,
    key: i64,
    groups: Vec<Vec<usize>>,
}

/// The `Collective` ops name their group by a key, which says nothing of who is in it. That is only
/// clear if a model has one.
#[derive(Default)]
pub struct Collective(Option<Group>);

impl Collective {
    fn agree(&mut self, group: Group) -> Result<()> {
        ensure!(
            self.0.as_ref().is_none_or(|known| *known == group),
            "the model's collective ops have different groups"
        );
        self.0 = Some(group);
        Ok(())
    }
}

fn groups_at(n: &mut Node, index: usize) -> Result<Vec<Vec<usize>>> {
    let (groups, members) = (n.operand(index)?, n.numbers_at(index, "the groups")?);
    ensure!(
        n.rank(groups) == 2 && !members.is_empty(),
        "the groups must be a matrix, not {}",
        n.type_of(groups)
    );
    let rows = members.chunks(n.fixed_size(groups, 1)?);
    Ok(rows.map(|row| row.iter().map(|&member| member as usize).collect()).collect())
}

fn collective(n: &mut Node, size: i64, key: i64) -> Result<Items> {
    ensure!((1..=MOST_REPLICAS).contains(&size), "a group of {size} is out of range");
    let known = n.importer.collective.0.as_ref().map(|known| known.groups.clone());
    let groups = known.unwrap_or_else(|| vec![(0..size as usize).collect()]);
    n.importer.collective.agree(Group { size, key, groups: groups.clone() })?;
    all_reduce(n, groups, &n.text("merge_op")?, n.text("final_op")? == "Div")
}

fn all_reduce(n: &mut Node, groups: Vec<Vec<usize>>, by: &str, averages: bool) -> Result<Items> {
    let combine = match by {
        "Add" => BinaryKind::Add,
        "Mul" => BinaryKind::Mul,
        "Min" => BinaryKind::Minimum,
        "Max" => BinaryKind::Maximum,
        _ => bail!("there is no reduction `{by}`"),
    };
    let (input, size) = (n.operand(0)?, groups[0].len() as f64);
    let total = n.op(AllReduce { input, combine, groups })?;
    if averages { n.give_formula(total / size) } else { one(total) }
}
