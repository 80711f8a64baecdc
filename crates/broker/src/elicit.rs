//! Puts a question to the user through the MCP client.

use ringfence_approval::{Answer, Question, Scope};
use rmcp::model::ElicitRequestParams;
use serde_json::{Value, json};

pub fn request(question: &Question) -> Option<ElicitRequestParams> {
    let meanings: Vec<_> = question.scopes.iter().map(|scope| scope.phrase()).collect();
    let scope = json!({ "type": "string", "title": "Allow", "description": format!("Allow it {}", meanings.join(", or ")), "enum": question.scopes });
    let schema =
        json!({ "type": "object", "properties": { "scope": scope }, "required": ["scope"] });
    serde_json::from_value(
        json!({ "mode": "form", "message": question.to_string(), "requestedSchema": schema }),
    )
    .ok()
}

/// A client that accepts without a choice has asked nobody, so that is a no.
pub fn answer(result: &Value) -> Answer {
    let scope = serde_json::from_value::<Scope>(result["content"]["scope"].clone());
    scope
        .ok()
        .filter(|_| result["action"] == "accept")
        .map_or(Answer::Deny, Answer::Allow)
}
