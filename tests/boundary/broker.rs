//! `ringfence mcp`, driven by the official Python SDK. Each test is a function of `programs/agent.py`.

use crate::world::*;

pub fn scenario(name: &str, hosts: &[Host]) {
    let sdk = std::env::var_os("RINGFENCE_MCP_SDK").expect("`scripts/test` sets RINGFENCE_MCP_SDK");
    for &host in not_empty(hosts) {
        let world = World::new();
        let broker = world.ringfence(host, "mcp", &[]);
        let mut command = world.program("/usr/bin/python3");
        command
            .env("PYTHONPATH", &sdk)
            .arg("-B")
            .arg(programs().join("agent.py"))
            .arg(name);
        Ran::of(command.arg(broker.get_program()).args(broker.get_args())).ok();
    }
}

#[test]
fn commands_and_files_share_one_sandbox() {
    scenario(
        "commands_and_files_share_one_sandbox",
        &[FULL, NO_NAMESPACES, NO_GATE, DOCKER],
    );
}

#[test]
fn jobs_take_input_time_out_and_stop() {
    scenario("jobs_take_input_time_out_and_stop", &[FULL, NO_NAMESPACES]);
}

#[test]
fn file_tools_and_working_directories_stay_inside() {
    scenario(
        "file_tools_and_working_directories_stay_inside",
        &[FULL, NO_NAMESPACES, NO_GATE],
    );
}

#[test]
fn results_are_bounded_and_bad_calls_are_explained() {
    scenario("results_are_bounded_and_bad_calls_are_explained", &[FULL]);
}

#[test]
fn elicitation_allows_denies_pauses_and_resumes() {
    scenario(
        "elicitation_allows_denies_pauses_and_resumes",
        &[FULL, NO_NAMESPACES],
    );
}

#[test]
fn pending_is_answered_from_another_terminal() {
    scenario("pending_is_answered_from_another_terminal", &[FULL]);
}

#[test]
fn a_permission_applies_to_the_next_command() {
    scenario("a_permission_applies_to_the_next_command", &[FULL, NO_GATE]);
}

#[test]
fn full_access_is_one_command_and_keeps_the_deny_rules() {
    scenario(
        "full_access_is_one_command_and_keeps_the_deny_rules",
        &[FULL, NO_NAMESPACES, NO_GATE],
    );
}

#[test]
fn each_policy_asks_what_it_should() {
    scenario("each_policy_asks_what_it_should", &[FULL]);
}

#[test]
fn the_reviewer_trips_the_breaker_and_is_overridden() {
    scenario("the_reviewer_trips_the_breaker_and_is_overridden", &[FULL]);
}

#[test]
fn the_reviewer_checks_read_only_and_fails_closed() {
    scenario(
        "the_reviewer_checks_read_only_and_fails_closed",
        &[FULL, NO_NAMESPACES],
    );
}

#[test]
fn a_killed_sandbox_is_replaced_and_all_ends_with_the_broker() {
    scenario(
        "a_killed_sandbox_is_replaced_and_all_ends_with_the_broker",
        &[FULL, NO_NAMESPACES],
    );
}
