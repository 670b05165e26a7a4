//! Node templates. They serve all of the portal's clusters.

use super::NodeFilter;
use crate::model::node_template::NodeTemplate;
use crate::model::{shorten, units};
use crate::service::{Action, Caller, Error, Result, Service};

const MAX_TEMPLATES: usize = 200;

impl Service {
    pub async fn node_templates(&self, caller: &Caller) -> Result<Vec<NodeTemplate>> {
        caller.permit(Action::ManageNodeTemplates)?;
        Ok(self.store.node_templates().await?)
    }

    pub async fn node_template(&self, caller: &Caller, name: &str) -> Result<NodeTemplate> {
        caller.permit(Action::ManageNodeTemplates)?;
        self.find_template(name).await
    }

    /// Nodes that have it keep their roles and groups until they are provisioned again.
    pub async fn save_node_template(
        &self,
        caller: &Caller,
        new: NodeTemplate,
        may_replace: bool,
    ) -> Result<NodeTemplate> {
        let (permit, new) = (caller.permit(Action::ManageNodeTemplates)?, new.checked()?);
        // Held from here, so that the list cannot change meanwhile.
        let mut write = self.store.write().await?;
        let all = self.store.node_templates().await?;
        let exists = all.iter().any(|it| it.name == new.name);
        if exists && !may_replace {
            return Err(crate::model::Invalid::new("name", format!("There is a template {} already.", new.name)).into());
        }
        if !exists && all.len() >= MAX_TEMPLATES {
            return Err(Error::Conflict(format!("A portal has at most {MAX_TEMPLATES} node templates.")));
        }
        write.save_node_template(&new).await?;
        let deed = if exists { "Changed" } else { "Made" };
        write.commit_with(permit.audit(format!("{deed} the node template {}", new.name))).await?;
        Ok(new)
    }

    pub async fn remove_node_template(&self, caller: &Caller, name: &str) -> Result<()> {
        let permit = caller.permit(Action::ManageNodeTemplates)?;
        let name = self.find_template(name).await?.name;
        if let Some(pool) = self.pool_with_template(&name).await {
            return Err(Error::Conflict(format!("The pool {pool} has the template {name}. Give it another first.")));
        }
        let mut write = self.store.write().await?;
        let users =
            self.store.count_nodes(None, &NodeFilter { template: Some(name.clone()), ..Default::default() }).await?;
        if users > 0 {
            let users = units::count(users, "node");
            return Err(Error::Conflict(format!("The template {name} is in use on {users}. Give them another first.")));
        }
        if !write.remove_node_template(&name).await? {
            return Err(Error::Conflict(format!(
                "A join command or an imported node names the template {name}. Revoke or forget that first."
            )));
        }
        Ok(write.commit_with(permit.audit(format!("Deleted the node template {name}"))).await?)
    }

    /// Of the node's latest provisioning. Empty if there was none.
    pub async fn provisioning_log(&self, caller: &Caller, cluster: &str, name: &str) -> Result<String> {
        caller.permit(Action::ReadProvisioningLog)?;
        Ok(self.store.provisioning_log(self.find_node(cluster, name).await?.key).await?)
    }

    pub(in crate::service) async fn find_template(&self, name: &str) -> Result<NodeTemplate> {
        let found = self.store.node_template(name).await?;
        found.ok_or_else(|| Error::NotFound(format!("There is no node template {:?}.", shorten(name, 70))))
    }
}
