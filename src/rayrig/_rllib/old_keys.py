"""What became of RLlib's settings, from Ray 0.8 on. A dot in a key is a level of nesting."""

_BUFFER = "replay_buffer_config"


def _each(value: str, keys: str) -> dict[str, str]:
    return dict.fromkeys(keys.split(), value)


RENAMED = {
    **_each("num_env_runners", "num_workers num_rollout_workers"),
    **_each("num_cpus_for_main_process", "num_cpus_for_driver num_cpus_for_local_worker"),
    **_each("restart_failed_env_runners", "recreate_failed_workers recreate_failed_env_runners"),
    **_each("min_time_s_per_iteration", "min_iter_time_s min_time_s_per_reporting"),
    **_each("min_sample_timesteps_per_iteration", "timesteps_per_iteration min_sample_timesteps_per_reporting"),
    **_each("num_steps_sampled_before_learning_starts", f"learning_starts {_BUFFER}.learning_starts"),
    **_each("minibatch_size", "sgd_minibatch_size _minibatch_size"),
    **_each("evaluation_num_env_runners", "evaluation_num_workers"),
    **_each("callbacks_class", "callbacks"),
    **_each("custom_evaluation_function", "custom_eval_function"),
    **_each(f"{_BUFFER}.alpha", f"prioritized_replay_alpha {_BUFFER}.prioritized_replay_alpha"),
    **_each(f"{_BUFFER}.beta", f"prioritized_replay_beta {_BUFFER}.prioritized_replay_beta"),
    **{
        name.format("worker"): name.format("env_runner")
        for name in (
            "num_envs_per_{}",
            "num_cpus_per_{}",
            "num_gpus_per_{}",
            "custom_resources_per_{}",
            "ignore_{}_failures",
            "max_num_{}_restarts",
            "delay_between_{}_restarts_s",
            "num_consecutive_{}_failures_tolerance",
            "validate_{}s_after_construction",
            "{}_health_probe_timeout_s",
            "{}_restore_timeout_s",
        )
    },
    **{
        f"{group}.{old}_learning_rate": f"{new}_lr"
        for group in ("optimization", "optimization_config")
        for old, new in (("actor", "actor"), ("critic", "critic"), ("entropy", "alpha"))
    },
    "buffer_size": f"{_BUFFER}.capacity",
    "collect_metrics_timeout": "metrics_episode_collection_timeout_s",
    "create_env_on_driver": "create_env_on_local_worker",
    "entropy_coeff_schedule": "entropy_coeff",
    "evaluation_num_episodes": "evaluation_duration",
    "exploration_enabled": "explore",
    "grad_norm_clipping": "grad_clip",
    "hiddens": "model_config.head_fcnet_hiddens",
    "lambda": "lambda_",
    "lr_schedule": "lr",
    "max_requests_in_flight_per_sampler_worker": "max_requests_in_flight_per_env_runner",
    "max_sample_requests_in_flight_per_worker": "max_requests_in_flight_per_env_runner",
    "metrics_smoothing_episodes": "metrics_num_episodes_for_smoothing",
    "min_train_timesteps_per_reporting": "min_train_timesteps_per_iteration",
    "num_cpus_per_learner_worker": "num_cpus_per_learner",
    "num_gpus_per_learner_worker": "num_gpus_per_learner",
    "num_learner_workers": "num_learners",
    "num_sgd_iter": "num_epochs",
    "sample_batch_size": "rollout_fragment_length",
    "shuffle_sequences": "shuffle_batch_per_epoch",
    "target_update_frequency": "target_network_update_freq",
    "vf_share_layers": "model_config.vf_share_layers",
}

# Groups of network settings, all of which are now `model_config`. SAC has one for its policy and its critic.
MODEL_GROUPS = (
    *("model_config", "model_config_dict", "model"),
    *("policy_model_config", "policy_model", "q_model_config", "Q_model"),
)
RENAMED_IN_MODEL = {
    "hidden_layer_sizes": "fcnet_hiddens",
    "hidden_activation": "fcnet_activation",
    "post_fcnet_hiddens": "head_fcnet_hiddens",
    "post_fcnet_activation": "head_fcnet_activation",
    **{
        f"{old}_{old_part}_initializer{old_end}": f"{new}_{part}_initializer{end}"
        for old, new in (("fcnet", "fcnet"), ("post_fcnet", "head_fcnet"), ("lstm", "lstm"))
        for old_part, part in (("weights", "kernel"), ("bias", "bias"))
        for old_end, end in (("", ""), ("_config", "_kwargs"))
    },
}

# Today's RLlib still accepts many of these, and then does nothing with them.
DROPPED = {
    **_each(
        "RLlib no longer has TensorFlow",
        """eager eager_tracing eager_max_retraces no_eager_on_workers tf_session_args local_tf_session_args
        enable_tf1_exec_eagerly _tf_policy_handles_more_than_one_loss""",
    ),
    **_each(
        "only the new API stack works",
        """_enable_new_api_stack _enable_learner_api _enable_rl_module_api enable_rl_module_and_learner
        enable_env_runner_and_connector_v2 enable_connectors _disable_execution_plan_api _use_trajectory_view_api
        _disable_preprocessor_api _disable_action_flattening _disable_initialize_loss_from_dummy_batch
        model.uses_new_env_runners model._disable_preprocessor_api model._disable_action_flattening""",
    ),
    **_each(
        "learners now divide the work themselves",
        """simple_optimizer optimizer _fake_gpus num_multi_gpu_tower_stacks num_data_loader_buffers
        minibatch_buffer_size learner_queue_timeout num_aggregation_workers
        max_requests_in_flight_per_aggregator_worker replay_batch_size""",
    ),
    **_each(
        "sampling no longer works this way",
        f"""sample_async remote_worker_envs remote_env_batch_wait_ms compress_observations sample_collector
        preprocessor_pref synchronize_filters synchronize_filter soft_horizon no_done_at_end auto_wrap_old_gym_envs
        worker_side_prioritization per_worker_exploration enable_async_evaluation fake_sampler
        sampler_perf_stats_ema_coef use_state_preprocessor {_BUFFER}.worker_side_prioritization""",
    ),
    **_each(
        "RLlib no longer reads it",
        f"""monitor record_env render_env logger_config always_attach_evaluation_results input_evaluation memory
        object_store_memory memory_per_worker object_store_memory_per_worker vtrace_drop_last_ts replay_mode
        replay_sequence_length policy_map_cache categorical_distribution_temperature _deterministic_loss
        _use_beta_distribution _separate_vf_optimizer _lr_vf prioritized_replay_eps {_BUFFER}.prioritized_replay_eps
        {_BUFFER}.replay_sequence_length {_BUFFER}.replay_batch_size {_BUFFER}.storage_unit {_BUFFER}.replay_mode
        {_BUFFER}.no_local_replay_buffer {_BUFFER}._enable_replay_buffer_api model.no_final_linear model.zero_mean
        model.lstm_use_prev_action_reward model._time_major model.always_check_shapes model.encoder_latent_dim""",
    ),
    **_each(
        "beta now stays constant",
        f"""final_prioritized_replay_beta prioritized_replay_beta_annealing_timesteps beta_annealing_fraction
        {_BUFFER}.final_prioritized_replay_beta {_BUFFER}.prioritized_replay_beta_annealing_timesteps""",
    ),
    **_each(
        "only multi-agent, offline or attention runs read it",
        """count_steps_by observation_fn policies_to_train policy_map_capacity policy_states_are_swappable
        actions_in_input_normalized offline_sampling postprocess_inputs shuffle_buffer_size output_config
        output_compress_columns output_max_file_size model.attention_dim model.attention_num_transformer_units
        model.attention_num_heads model.attention_head_dim model.attention_memory_inference
        model.attention_memory_training model.attention_position_wise_mlp_dim model.attention_init_gru_gate_bias
        model.attention_use_n_prev_actions model.attention_use_n_prev_rewards""",
    ),
    **_each("the optimizer is always Adam", "opt_type decay momentum"),
    **_each("IMPALA and APPO no longer replay", "replay_proportion replay_buffer_num_slots"),
    **_each("RLlib now always uses V-trace", "vtrace"),
    **_each("RLlib now always uses GAE or V-trace", "use_gae"),
    **_each("DQN now explores only by epsilon", "noisy sigma0 parameter_noise soft_q softmax_temp"),
}
DROPPED_FOR = {
    "APPO": {"epsilon": "the optimizer is always Adam", "use_critic": "APPO always has a critic"},
    "IMPALA": {"epsilon": "the optimizer is always Adam"},
    "SAC": {"lr": "SAC takes actor_lr, critic_lr and alpha_lr"},
}

# To drop one of these that is in use would be to run another experiment.
NEED_PYTHON = (
    *("multiagent", "policies", "policy_mapping_fn", "input", "input_", "input_config", "output", "env_task_fn"),
    *("after_train_step", "before_learn_on_batch", "logger_creator", "worker_cls", "model.use_attention"),
    *(f"model.custom_{part}" for part in ("model", "model_config", "options", "action_dist", "preprocessor")),
)

# What the env's wrappers do now; see envs.py.
FOR_THE_ENV = {
    "clip_rewards": "clip_rewards",
    "horizon": "horizon",
    "observation_filter": "observation_filter",
    "model.dim": "dim",
    "model.framestack": "framestack",
    "model.grayscale": "grayscale",
}
