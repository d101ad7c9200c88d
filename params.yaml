# Everything that changes results. Edit it, or use `milemark run --set KEY=VALUE`.
sources: []                 # log files or folders; with none, synthetic demo logs
validation: []              # logs to score on; with none, a share of the sources
seed: 0                     # of the action noise and of training; splits do not depend on it

demo:
  scenes: 120               # synthetic scenes to generate, besides a few awkward ones
  seed: 0                   # of the generator

cache:
  max_failed_share: 0.1     # stop if more than this share of scenes, and more than one, is unreadable
  json_headings: auto       # unit of headings in JSON scenes: auto, radians or degrees

filter:
  min_steps: 3              # a demonstration has at least this many valid steps
  max_gap: 5                # and at most this many invalid steps in a row
  max_speed: 60.0           # m/s, from successive positions
  max_acceleration: 10.0    # m/s2, from positions 0.5 s apart
  max_heading_jump: 90.0    # degrees between successive valid steps
  validation_share: 0.2     # of recordings, where no validation source is given

sim:
  max_partners: 8           # nearest other agents in the observation; 0 turns them off
  max_segments: 32          # nearest road segments in the observation; 0 turns them off
  rays: 24                  # range-finding rays, denser ahead; 0 turns them off
  action_repeat: 3          # ticks of 0.1 s between decisions
  radius: 50.0              # metres within which partners and road are seen
  ray_range: 60.0           # metres that a ray reaches
  on_contact: remove        # after a contact an agent does: remove, stop or ignore

rollout:
  episodes_per_track: 4     # times that each demonstration is driven, with new noise
  noise: 0.3                # standard deviation added to the expert's actions, which span +-1
  max_episodes: 40000       # tracks beyond this are counted as not_sampled

train:
  network:
    inputs: [ego, rays]     # observation groups to read: ego and any of partners, road, rays
    width: 128              # units in a hidden layer
    depth: 2                # hidden layers
  cloning:
    updates: 6000           # gradient steps; raised if one pass over the episodes needs more
    batch_size: 512         # steps in an update
    learning_rate: 0.003    # at its peak
    mirror: true            # swap left and right in half of each batch

evaluate:
  max_scenes: 2000          # validation scenes beyond this are counted as not_sampled
