# PPO learns to balance a pole. The keys are those of 2020; today's work as well.
#
#     rayrig rllib train --nodes 2 -f examples/rllib_cartpole.yaml
cartpole:
  env: CartPole-v1
  run: PPO
  local_dir: results
  stop:
    episode_reward_mean: 150  # a random policy gets about 22
    timesteps_total: 100000
  config:
    seed: 1
    num_workers: 1
    num_envs_per_worker: 8
    lr: 1e-3
    lambda: 0.95
    vf_loss_coeff: 0.01
    train_batch_size: 2048
    sgd_minibatch_size: 256
    num_sgd_iter: 8
    metrics_smoothing_episodes: 20
    model:
      fcnet_hiddens: [64, 64]
