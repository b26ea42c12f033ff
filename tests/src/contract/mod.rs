//! The tests that every backend must pass. Each is named for what it shows.

#![allow(missing_docs, reason = "a test's name is its description")]

pub mod claims;
pub mod commands;
pub mod control_planes;
mod job;
pub mod labs;
pub mod nodes;
pub mod requests;
pub mod sharing;
mod site;
pub mod webhooks;

pub use self::{
    job::Job,
    site::{MAX_WAITING, Site},
};

/// Declares every test of the contract, against a [`Site`] of this type.
#[macro_export]
macro_rules! contract_tests {
    ($site:ty) => {
        $crate::contract_tests!($site, open,
            claims::the_answer_has_every_field_of_the_protocol,
            claims::a_key_keeps_its_machine_until_dealloc,
            claims::an_empty_pool_says_why_and_queues_in_order_up_to_a_bound,
            claims::a_claim_lasts_as_long_as_it_is_renewed_and_then_answers_410,
            claims::a_killed_runner_makes_its_claim_answer_410_with_the_reason,
            claims::claims_are_listed_and_watched_without_secrets,
            labs::each_machine_of_a_claim_has_addresses_of_its_own,
            labs::run_reaches_each_machine_and_ends_if_any_is_lost,
            labs::a_request_gets_the_hardware_that_it_describes_and_never_more_than_its_pool_has,
            labs::run_gives_each_network_a_bridge_and_names_every_machine_and_nic,
            requests::requests_as_people_type_them_mean_the_same,
            requests::bad_requests_are_refused_with_their_cause,
            requests::a_dry_run_claims_nothing,
            requests::the_openapi_document_describes_the_routes,
            commands::a_claimed_machine_network_boots_linux,
            commands::the_doctor_finds_nothing_wrong_and_gives_its_machine_back,
            commands::the_steps_of_run_work_one_at_a_time,
            commands::connect_renews_its_claim_and_never_shortens_it,
            commands::run_leaves_nothing_however_its_command_ends,
            commands::run_renews_its_lease_and_ends_loudly_if_the_machine_is_lost,
            commands::a_killed_run_gets_its_machine_back_by_key_or_loses_it_with_the_lease,
            commands::a_run_whose_key_was_reused_ends_and_leaves_the_new_claim_alone,
            commands::the_library_drives_a_machine_from_outside_its_namespace
        );
    };
    ($site:ty, $open:ident, $($module:ident::$test:ident),*) => {$(
        #[tokio::test]
        async fn $test() {
            let site = <$site as $crate::contract::Site>::$open().await;
            $crate::contract::$module::$test(&site).await;
            $crate::contract::Site::close(site).await;
        }
    )*};
}

/// Declares the tests of control planes, which need more programs than the others.
#[macro_export]
macro_rules! control_plane_tests {
    ($site:ty) => {
        $crate::contract_tests!(
            $site,
            open_with_control_planes,
            control_planes::each_version_runs_workloads_and_the_next_claim_has_no_trace_of_them,
            control_planes::it_is_ready_for_nodes_and_tells_strangers_nothing_secret,
            control_planes::its_administrator_cannot_make_it_dial_out,
            control_planes::the_claim_is_lost_with_any_of_its_programs,
            control_planes::a_wrong_request_is_refused_with_what_there_is,
            control_planes::a_lab_file_gets_its_control_plane_from_alloc_and_from_up,
            control_planes::run_and_connect_bring_it_to_the_guests_link,
            webhooks::the_api_server_calls_the_job_and_never_its_own_network,
            nodes::kubeadm_finds_its_configuration_in_each_version,
            nodes::two_guests_join_by_kubeadm_run_pods_and_are_rewound
        );
    };
}
