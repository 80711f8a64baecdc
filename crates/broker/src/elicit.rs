//! Puts a question to the user through the MCP client.

use ringfence_approval::{Answer, Question, Scope};
use rmcp::model::ElicitRequestParams;
use serde_json::{Value, json};

/// A form that shows the question, and has the user choose the scope of an approval.
pub fn request(question: &Question) -> Option<ElicitRequestParams> {
    let meanings: Vec<_> = question.scopes.iter().map(|scope| scope.phrase()).collect();
    let request = json!({
        "mode": "form",
        "message": question.to_string(),
        "requestedSchema": {
            "type": "object",
            "properties": {
                "scope": {
                    "type": "string",
                    "title": "Allow",
                    "description": format!("Allow it {}", meanings.join(", or ")),
                    "enum": question.scopes,
                },
            },
            "required": ["scope"],
        },
    });
    serde_json::from_value(request).ok()
}

/// Reads the client's result. A client that accepts without a choice has asked nobody, so that is a no.
pub fn answer(result: &Value) -> Answer {
    match serde_json::from_value::<Scope>(result["content"]["scope"].clone()) {
        Ok(scope) if result["action"] == "accept" => Answer::Allow(scope),
        _ => Answer::Deny,
    }
}
