# Everything that changes results. Edit it, or use `milemark run --set KEY=VALUE`.
version: 2                  # of this file's format, which Milemark migrates
sources: []                 # TFRecord files of SequenceExamples, or folders; with none, synthetic traces
validation: []              # traces to score on; with none, a share of the sources
seed: 0                     # of training; splits do not depend on it

demo:
  episodes: 3000            # synthetic traces to generate, besides a few awkward ones
  seed: 0                   # of the generator

traces:
  action: auto              # its key; auto finds inlining_decision, index_to_evict, action or priority
  reward: auto              # its key; auto takes reward if it is there
  mask: auto                # the key of the allowed actions; auto takes mask, and '' takes none
  ignore: [inlining_default, CategoricalProjectionNetwork_logits, NormalProjectionNetwork_loc, NormalProjectionNetwork_scale] # no inputs: they give the action away
  hindsight: [label, policy_label, loss, regret, horizon, action, executed_action] # no inputs either: they are known only after the decision

cache:
  max_failed_share: 0.1     # stop if more than this share of records or files, and more than one, is unreadable

filter:
  min_steps: 1              # an episode has at least this many steps
  validation_share: 0.2     # of episodes, where no validation source is given

train:
  input_penalty: 0.01       # a group lasso that makes the network read few inputs; 0 for none
  network:
    width: 128              # units in a hidden layer
    depth: 2                # hidden layers
  cloning:
    updates: 6000           # gradient steps; raised if one pass over the episodes needs more
    batch_size: 512         # steps in an update
    learning_rate: 0.003    # at its peak
