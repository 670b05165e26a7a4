//! Node groups.

use serde_json::{Value, json};

use super::call::{Call, field, text};
use super::nodes;
use super::reply::Reply;
use crate::formats::hpc_pack::Properties;
use crate::model::node::{GROUPS_OF_ALL, NodeChange};
use crate::model::{Invalid, shorten};
use crate::service::nodes::{NodeAction, NodeGroup, NodeGroupSettings, NodeOrder, NodeSelection};
use crate::service::{Error, Result};

pub fn is_managed(name: &str) -> bool {
    GROUPS_OF_ALL.iter().any(|it| it.eq_ignore_ascii_case(name))
}

async fn all(call: &Call) -> Result<Vec<NodeGroup>> {
    let managed =
        |name: &str| NodeGroup { name: name.into(), description: "Every compute node".into(), ..Default::default() };
    let own = call.service.node_group_details(&call.caller, Some(&call.cluster)).await?;
    Ok(GROUPS_OF_ALL.map(managed).into_iter().chain(own.into_iter().filter(|it| !is_managed(&it.name))).collect())
}

async fn find(call: &Call, name: &str) -> Result<NodeGroup> {
    let found = all(call).await?.into_iter().find(|it| it.name.eq_ignore_ascii_case(name));
    found.ok_or_else(|| Error::NotFound(format!("There is no node group {:?}.", shorten(name, 70))))
}

async fn find_own(call: &Call, name: &str) -> Result<NodeGroup> {
    match find(call, name).await? {
        group if is_managed(name) => {
            Err(Error::Conflict(format!("{} is built in, and cannot be changed.", group.name)))
        }
        group => Ok(group),
    }
}

fn object(group: &NodeGroup) -> Value {
    json!({"Name": group.name, "Description": group.description, "Managed": is_managed(&group.name)})
}

pub async fn list(call: &Call) -> Result<Reply> {
    Ok(Reply::of(Value::from_iter(all(call).await?.iter().map(object))))
}

pub async fn list_as_properties(call: &Call) -> Result<Reply> {
    let row = |it: NodeGroup| Properties::from_iter([("Name", it.name), ("Description", it.description)]);
    Ok(Reply::objects(all(call).await?.into_iter().map(row).collect()))
}

pub async fn get(call: &Call, name: &str) -> Result<Reply> {
    Ok(Reply::of(object(&find(call, name).await?)))
}

async fn names_in(call: &Call, group: &str) -> Result<Vec<String>> {
    Ok(nodes::all(call).await?.into_iter().filter(|node| nodes::is_in(node, group)).map(|node| node.name).collect())
}

pub async fn members(call: &Call, name: &str) -> Result<Reply> {
    Ok(Reply::of(names_in(call, &find(call, name).await?.name).await?))
}

/// As the body says, in place of `earlier`.
async fn save(call: &Call, earlier: &NodeGroup) -> Result<NodeGroup> {
    let body = call.json()?;
    let or = |name, otherwise: &str| field(&body, name).as_str().unwrap_or(otherwise).to_owned();
    let (name, description) = (or("Name", &earlier.name), or("Description", &earlier.description));
    if !name.eq_ignore_ascii_case(&earlier.name) && find(call, &name).await.is_ok() {
        return Err(Error::Conflict(format!("There is a node group {name} already.")));
    }
    let settings = NodeGroupSettings { description, hourly_rate: earlier.hourly_rate };
    call.service.save_node_group(&call.caller, &call.cluster, &name, settings).await
}

pub async fn create(call: &Call) -> Result<Reply> {
    Ok(Reply::of(object(&save(call, &NodeGroup::default()).await?)))
}

pub async fn update(call: &Call, name: &str) -> Result<Reply> {
    let earlier = find_own(call, name).await?;
    let group = save(call, &earlier).await?;
    if group.name != earlier.name {
        let join = NodeChange { add_groups: vec![group.name.clone()], ..NodeChange::default() };
        change_nodes(call, names_in(call, name).await?, join).await?;
        call.service.remove_node_group(&call.caller, &call.cluster, name).await?;
    }
    Ok(Reply::of(object(&group)))
}

pub async fn delete(call: &Call, name: &str) -> Result<Reply> {
    call.service.remove_node_group(&call.caller, &call.cluster, &find_own(call, name).await?.name).await?;
    Ok(Reply::done())
}

async fn change_nodes(call: &Call, names: Vec<String>, change: NodeChange) -> Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    let select = NodeSelection { nodes: Some(names.join(",")), ..NodeSelection::default() };
    let order = NodeOrder { change, ..NodeOrder::new(NodeAction::Change) };
    let outcomes = call.service.command_nodes(&call.caller, &call.cluster, &select, order).await?;
    outcomes.into_iter().find_map(|it| it.refusal).map_or(Ok(()), |refusal| Err(Error::Conflict(refusal)))
}

pub async fn move_nodes(call: &Call, name: &str) -> Result<Reply> {
    let (body, group) = (call.json()?, vec![find_own(call, name).await?.name]);
    let change = match &*text(field(&body, "Operation")).to_ascii_lowercase() {
        "add" => NodeChange { add_groups: group, ..NodeChange::default() },
        "remove" => NodeChange { remove_groups: group, ..NodeChange::default() },
        _ => return Err(Invalid::new("Operation", "The Operation is add or remove.").into()),
    };
    let names =
        field(&body, "NodeNames").as_array().ok_or(Invalid::new("NodeNames", "NodeNames is a list of names."))?;
    change_nodes(call, names.iter().map(text).collect(), change).await?;
    Ok(Reply::of(names_in(call, name).await?))
}
