//! The functions of a graph, and what nodes call.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;
use litesmith_ir::{Result, error};
use prost::Message;
use rustc_hash::FxHashMap;

use crate::body::{Body, Part, Port};
use crate::definitions::Definitions;
use crate::ops;
use crate::proto::{Function, FunctionHead, damaged};

/// What a node may run.
pub enum Callee {
    Function(String),
    /// One of the two parts of the node with this index, in the caller's own body.
    Part(usize, usize),
}

/// Functions are decoded when first called. Most of a library is gradients and saving.
pub struct Library {
    pub definitions: Definitions,
    encoded: FxHashMap<String, Bytes>,
    decoded: RefCell<FxHashMap<String, Rc<Body>>>,
}

impl Library {
    pub fn new(functions: Vec<Bytes>, definitions: Definitions) -> Result<Self> {
        let named = |function: Bytes| {
            let head = FunctionHead::decode(function.clone()).map_err(damaged)?;
            Ok((head.signature.unwrap_or_default().name, function))
        };
        let encoded = functions.into_iter().map(named).collect::<Result<_>>()?;
        Ok(Self { definitions, encoded, decoded: RefCell::default() })
    }

    pub fn contains(&self, name: &str) -> bool {
        self.encoded.contains_key(name)
    }

    pub fn get(&self, name: &str) -> Result<Rc<Body>> {
        if let Some(body) = self.decoded.borrow().get(name) {
            return Ok(body.clone());
        }
        let encoded = self
            .encoded
            .get(name)
            .ok_or_else(|| error!("the model lacks the function `{name}`"))?;
        let function = Function::decode(encoded.clone()).map_err(damaged)?;
        let body = Rc::new(Body::from_function(function, &self.definitions)?);
        self.decoded.borrow_mut().insert(name.into(), body.clone());
        Ok(body)
    }

    pub fn callees(&self, body: &Body, index: usize) -> Result<Vec<Callee>> {
        let node = &body.nodes[index];
        if body.parts.contains_key(&index) {
            return Ok(vec![Callee::Part(index, 0), Callee::Part(index, 1)]);
        }
        if self.contains(&node.op) {
            return Ok(vec![Callee::Function(node.op.clone())]);
        }
        let mut callees = Vec::new();
        for key in ops::function_attributes(&node.op) {
            let attribute = node.attribute(key).map_err(damaged)?.unwrap_or_default();
            let named =
                attribute.function.into_iter().chain(attribute.list.unwrap_or_default().functions);
            callees.extend(named.map(|function| Callee::Function(function.name)));
        }
        Ok(callees)
    }

    /// Calls `visit` with the body that holds a callee's nodes, and the callee's place in it.
    pub fn with<T>(
        &self,
        caller: &Body,
        callee: &Callee,
        visit: impl FnOnce(&Body, &Part) -> Result<T>,
    ) -> Result<T> {
        match callee {
            Callee::Function(name) => self.get(name).and_then(|body| visit(&body, &body.whole)),
            &Callee::Part(node, part) => visit(caller, &caller.parts[&node][part]),
        }
    }

    /// For each result of a loop's body, whether it is just the argument in the same place.
    pub fn hands_on(&self, caller: &Body, callee: &Callee) -> Result<Vec<bool>> {
        self.with(caller, callee, |body, part| {
            let is_same = |(place, &result): (usize, &Port)| {
                let same = part.arguments.get(place).map_or(&[][..], Vec::as_slice);
                body.through_identities(result).any(|port| same.contains(&port))
            };
            Ok(part.results.iter().enumerate().map(is_same).collect())
        })
    }
}
