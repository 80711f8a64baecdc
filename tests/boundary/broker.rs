//! `ringfence mcp`, driven by the official Python SDK. Each test is a function of `programs/mcp_scenarios.py`.

use crate::support::*;

#[test]
fn commands_and_files_share_one_sandbox() {
    mcp_scenario(
        "commands_and_files_share_one_sandbox",
        &[FULL, NO_NAMESPACES, NO_GATE, DOCKER],
    );
}

#[test]
fn jobs_take_input_time_out_and_stop() {
    mcp_scenario("jobs_take_input_time_out_and_stop", &[FULL, NO_NAMESPACES]);
}

#[test]
fn file_tools_and_working_directories_stay_inside() {
    mcp_scenario(
        "file_tools_and_working_directories_stay_inside",
        &[FULL, NO_NAMESPACES, NO_GATE],
    );
}

#[test]
fn results_are_bounded_and_bad_calls_are_explained() {
    mcp_scenario("results_are_bounded_and_bad_calls_are_explained", &[FULL]);
}

#[test]
fn elicitation_allows_denies_pauses_and_resumes() {
    mcp_scenario(
        "elicitation_allows_denies_pauses_and_resumes",
        &[FULL, NO_NAMESPACES],
    );
}

#[test]
fn pending_is_answered_from_another_terminal() {
    mcp_scenario("pending_is_answered_from_another_terminal", &[FULL]);
}

#[test]
fn a_permission_applies_to_the_next_command() {
    mcp_scenario("a_permission_applies_to_the_next_command", &[FULL, NO_GATE]);
}

#[test]
fn full_access_is_one_command_and_keeps_the_deny_rules() {
    mcp_scenario(
        "full_access_is_one_command_and_keeps_the_deny_rules",
        &[FULL, NO_NAMESPACES, NO_GATE],
    );
}

#[test]
fn each_policy_asks_what_it_should() {
    mcp_scenario("each_policy_asks_what_it_should", &[FULL]);
}

#[test]
fn the_reviewer_trips_the_breaker_and_is_overridden() {
    mcp_scenario("the_reviewer_trips_the_breaker_and_is_overridden", &[FULL]);
}

#[test]
fn the_reviewer_checks_read_only_and_fails_closed() {
    mcp_scenario(
        "the_reviewer_checks_read_only_and_fails_closed",
        &[FULL, NO_NAMESPACES],
    );
}

#[test]
fn a_killed_sandbox_is_replaced_and_all_ends_with_the_broker() {
    mcp_scenario(
        "a_killed_sandbox_is_replaced_and_all_ends_with_the_broker",
        &[FULL, NO_NAMESPACES],
    );
}
