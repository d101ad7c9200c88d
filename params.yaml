# Everything that changes results. Edit it, or use `milemark run --set KEY=VALUE`.
version: 2                  # of this file's format, which Milemark migrates
sources: []                 # log files or folders; with none, synthetic demo logs
validation: []              # logs to score on; with none, a share of the sources
failures: []                # further sources to train on, which `milemark improve` adds
seed: 0                     # of the action noise and of training; splits do not depend on it

demo:
  scenes: 120               # synthetic scenes to generate, besides a few awkward ones
  seed: 0                   # of the generator

cache:
  max_failed_share: 0.1     # stop if more than this share of scenes or files, and more than one, fails
  json_headings: auto       # unit of headings in JSON scenes: auto, radians or degrees
  limit: 0                  # read only this many scenes, to try a large corpus; 0 reads all
  readers: []               # import paths of your own readers
  features: [ego_history, agents, vector_map, signals, ego_future] # or route, lanes, drivable_area, agents_future, module:function
  samples: ego              # features are built around the ego, or around all demonstrations
  anchor_step: 10           # the first step that features call "now"
  anchor_stride: 0          # steps to each further anchor; 0 for none
  history_steps: 10         # in a feature, before the anchor
  future_steps: 80          # in ego_future, after the anchor
  max_agents: 32            # nearest agents in a feature
  max_segments: 1024        # nearest map segments in a feature
  segment_length: 40.0      # metres, at most
  segment_tolerance: 0.2    # metres between a segment and the line that it stands for
  max_signals: 16           # nearest traffic lights in a feature
  max_lanes: 64             # nearest lanes in the feature `lanes`
  radius: 80.0              # metres within which features look
  area_cells: 64            # along each side of the raster `drivable_area`
  area_cell_size: 1.0       # metres
  assumed_sizes:
    vehicle: [4.5, 1.9, 1.6]    # length, width and height for Argoverse 2, which logs none
    bus: [11.5, 2.6, 3.2]       # likewise
    cyclist: [1.9, 0.7, 1.6]    # motorcycles and riderless bicycles too
    pedestrian: [0.7, 0.7, 1.7] # likewise
    other: [0.7, 0.7, 1.0]      # static, background, construction and unknown objects
  nuplan:
    windows: stride         # cut logs one window after another (stride), or around tags (tags)
    seconds: 15.0           # of a window
    stride: 15.0            # seconds between windows; with tags, the least between two of one tag
    lead: 3.0               # seconds of a window before its tagged frame
    map_margin: 120.0       # metres of map kept around the ego's path
    tokens: []              # cut windows around these scenario tokens only, such as a benchmark's

filter:
  scenes:
    min_future_steps: 1     # logged after a scene's present; the test splits of benchmarks have none
    tags: []                # keep scenes with any of these tags; empty keeps all
    locations: []           # keep scenes from these places; empty keeps all
    ids: []                 # keep these scenes; empty keeps all
    min_ego_displacement: 0.0 # metres from the ego's first position to its last
    lights: any             # keep scenes with traffic lights, without, or any
    count: 0                # then keep at most this many, by id hash; 0 keeps all
    share: 1.0              # or this share of them, whichever is fewer
  track_tags: []            # learn only from tracks with one of these tags, such as left; empty for all
  min_steps: 3              # a demonstration has at least this many valid steps
  max_gap: 5                # and at most this many invalid steps in a row
  max_speed: 60.0           # m/s, from successive positions
  max_acceleration: 10.0    # m/s2, from positions 0.5 s apart
  max_heading_jump: 90.0    # degrees between successive valid steps
  also_learn_from: [late, waiting, maps] # vehicles that appear late or wait at a light; bare maps
  validation_share: 0.2     # of recordings, where no validation source is given

sim:
  task: route               # route, or goal. Change it with --set, so that the recipe follows
  max_partners: 8           # nearest other agents in the observation; 0 turns them off
  max_segments: 32          # nearest road segments in the observation; 0 turns them off
  rays: 16                  # range-finding rays, denser ahead; 0 turns them off
  max_lights: 2             # nearest traffic lights ahead in the observation; 0 turns them off
  conflicts: true           # how near some manoeuvres would come to the partners
  hazards: true             # on a route: who is ahead, behind, beside and crossing, and their risks
  manoeuvres: true          # on a route: what would happen for each offset and acceleration
  action_delay: 0           # ticks from a driver's decision until it takes effect
  perception_noise: 0.0     # standard deviation, in m and m/s, of others' places and speeds
  occlusion: false          # a driver does not see those whom vehicles hide
  action_repeat: 3          # ticks of 0.1 s between decisions
  radius: 50.0              # metres within which partners and road are seen
  ray_range: 60.0           # metres that a ray reaches
  on_contact: remove        # after a contact an agent does: remove, stop or ignore
  traffic: replay           # in rollout and PPO the others replay, or with idm they brake for you
  start_step: 0             # of the scene, in PPO and evaluation; earlier steps are logged history
  action_bins: [7, 13]      # accelerations and curvatures that discrete actions choose from
  route_reward:             # the weights of the route task's terms, for each decision
    speed: 0.1              # along the route, as a share of the desired speed
    contact: 12.0           # with an agent or a road edge
    red_light: 5.0          # for running one
    off_route: 8.0          # for leaving the route
    offset: 0.05            # from the route's centre
    acceleration: 0.14      # along the car
    cornering: 0.05         # acceleration across the car, beyond 3 m/s2
    jerk: 0.1               # change of acceleration
    behind_log: 0.35        # for lagging behind the logged car, where there is one
    ahead_of_log: 0.08      # for outrunning it
    blocking: 0.04          # for standing in the way of another lane, in generated traffic
    moving: 0.02            # for not standing still
    gridlock: 12.0          # for being taken out of one, in generated traffic
    violation: 6.0          # for speeding, driving against a lane or running a stop sign
    waiting: 0.12           # for a long wait with no red light ahead, in generated traffic
  goal_reward:              # likewise, of the goal task
    goal: 1.0               # for arriving
    contact: 1.0            # with an agent or a road edge
    progress: 0.1           # toward the goal
    acceleration: 0.0       # times the square of the acceleration action
    red_light: 0.0          # for running one; the policy needs lights among its inputs

rollout:
  episodes_per_track: 2     # times that each demonstration is driven, with new noise
  noise: 0.15               # standard deviation added to the expert's actions, which span +-1
  max_episodes: 40000       # tracks beyond this are counted as not_sampled
  max_maps: 2000            # on which the route task generates traffic; likewise

train:
  start_from: ''            # a policy file, or models:/milemark-policy@champion; '' for none
  fine_tuning:              # with start_from: there is no cloning, and PPO takes these
    budget: 0.1             # share of ppo.steps
    learning_rate: 0.001    # at its peak
    exploration: 0.15       # standard deviation of the action noise at the start
  mirror: true              # swap left and right in half of each batch
  network:
    kind: table             # table (scores each offset), mlp, sets (a set encoder) or module:Class
    inputs: [ego, route, stops, hazards, manoeuvres] # observation groups
    width: 128              # units in a hidden layer
    depth: 2                # hidden layers
  cloning:
    updates: 1500           # gradient steps; raised if one pass over the episodes needs more
    batch_size: 512         # steps in an update
    learning_rate: 0.003    # at its peak
  dagger:
    rounds: 0               # in which the policy drives and the expert corrects it
    updates: 1000           # gradient steps in each round
  ppo:
    steps: 1500000          # decisions of active agents; 0 turns PPO off
    scenes: 32              # worlds in self-play at a time
    replay_worlds: 400      # further worlds, each with one driven agent
    generated_worlds: 24    # further worlds of generated traffic, on the route task
    scenario_worlds: 400    # further worlds of found failures and authored scenarios, if any
    cohorts: 1              # rounds for which each world is played; more spare the cores that pack them
    turning_weight: 4.0     # how much likelier an agent that turns is to get a replay world
    late_starts: 0.5        # share of episodes that start part-way through their scene
    stretch: 0.0            # most by which a scene, and each box in it, is scaled at random
    horizon: 24             # decisions of each agent between updates
    batch_size: 2048        # decisions in an update
    epochs: 1               # passes over each batch of experience
    learning_rate: 0.003    # at its peak
    weight_decay: 0.1       # of the policy, as in AdamW
    exploration: 0.3        # standard deviation of the action noise at the start
    final_exploration: 0.06 # and at the end; with 0, PPO learns it
    input_noise: 0.0        # of each row's normalised inputs, fixed for a rollout
    clip: 0.2               # of the probability ratio
    gamma: 0.98             # discount for each decision
    gae_lambda: 0.7         # of the advantage estimate
    cloning_weight: 1.0     # of the cloning loss, which keeps it near the demonstrations
    choice_weight: 0.3      # of imitating the planner's choice of offset
    teacher_weight: 0.3     # of imitating its acceleration, in generated traffic
    ceiling_weight: 3.0     # of accelerating by more than it would allow
    rewards: []             # your own reward terms, each as module:function
    muon: true              # train the hidden layers' weights with Muon, and not with AdamW
    bf16: true              # 16-bit hidden layers, on a processor that is fast at them
    compile: false          # torch.compile; meant for a GPU, and needs a C++ compiler
    shards: 2               # parts into which the worlds are cut, for up to as many cores or GPUs
  traffic:                  # the generated worlds of training
    cars: 30                # in a world; fewer if the map has too little lane for them
    lane_per_car: 36.0      # metres; each world takes 0.8 to 2.8 times that
    seconds: 60.0           # that a world lasts
    signals: 0.6            # share of the larger junctions that get lights
    erratic: 0.2            # share of cars that brake hard and stall, or ignore others
    pedestrians: 2          # who cross the lanes anywhere
    cyclists: 1             # who keep to the right of their lane
    obstacles: 4            # places with a stalled or parked car, or roadworks, and a way round
    jitter: 1.0             # of a new car's place, heading and speed
    clear_gridlocks: true   # take away cars that have blocked each other for 2 s

evaluate:
  max_scenes: 2000          # validation scenes beyond this are counted as not_sampled
  agents: controlled        # who is driven: controlled, or ego (the ego alone, even standing)
  endurance_worlds: 100     # of generated traffic, on the route task; 0 leaves endurance out
  track_tags: []            # drive only the agents with one of these tags; empty for all
  tracks: []                # drive only these, each as SCENE/AGENT; empty for all
  report_failures: 40       # that the report can play, the worst first
  search_agents: 16         # that a run searches for avoidable crashes, for its report
  lattice:                  # the planner and the shield: first costs, then the manner of driving
    risk: 14.0              # for a risk of 1 from those ahead and beside
    rear_risk: 2.6          # and from followers
    temper: 3.0             # times less that risk costs the boldest driver, and more the shyest
    patience: 5.0           # seconds of waiting, after which risk begins to cost less
    impatience: 2.0         # further seconds, after which it costs half
    progress: 0.25          # for each m/s2 under the comfortable one, or under the route's
    gain_range: 1.0         # m/s2 over the route's that another offset is credited with
    haste: 0.06             # for each m/s2 over the comfortable one
    braking: 0.035          # for each (m/s2)^2 of braking
    overrun: 2.0            # for each m/s2 of braking that is needed and that the car lacks
    offset: 0.9             # for each metre from the route
    junction: 1.0           # times that again, in a junction
    shift: 0.12             # for each metre from the present offset
    wrong_way: 0.8          # for the whole car in an oncoming lane
    squeeze: 1.2            # for grazing a road edge or a standing body
    blocked: 7.2            # for an offset that ends at a stall or a road edge
    acceleration: 2.5       # m/s2
    jerk: 2.6               # m/s3 of speeding up from rest
    brisk_speed: 8.0        # m/s at which that jerk is halved
    easing_off: 1.4         # m/s2, down to a speed limit
    comfortable_braking: 2.0 # m/s2, for what stands
    following_braking: 5.0  # m/s2, for where a moving car could stop
    hard_braking: 5.0       # m/s2, at which it can always stop
    line_braking: 3.0       # m/s2, at which it can always stop for a light or a sign
    response: 1.0           # seconds in which it reaches a speed that it must not exceed
    cruise_response: 2.0    # and the speed limit
    bend_response: 1.2      # and the speed for a bend
    speed_tolerance: 1.5    # m/s over the limit that it may go to escape a risk
    bend_speed: 1.12        # times IDM's speed for a bend
    bend_tolerance: 1.5     # and at most
    approach: 0.7           # seconds of its speed that it keeps from what stands
    headway: 0.55           # and from where a moving car could stop
    standing_gap: 1.7       # metres behind one in a queue
    stall_gap: 5.5          # and behind a stall, to leave room for going round
    least_gap: 0.3          # metres, after hard braking
    passing_distance: 20.0  # metres before a stall at which it begins to go round
    passing_seconds: 3.0    # and so many seconds of its speed
    return_distance: 10.0   # metres beyond a stall that must be free of oncoming traffic
    shield_margin: 2.0      # cost by which a driver's action may be riskier than the plan
    shield_slack: 1.5       # m/s2 less, by which it may still mend that at its next decision
    shield_speeding: 2.1    # m/s over a stated speed limit, at which it makes any driver ease off
    shield_steering: 0.5    # of the curvature action, beyond that of any offset
    shield_reversing: 0.5   # m/s2 of braking beyond a standstill, since no cell reverses

promote:                    # what a held-out policy needs in log replay to become MLflow's champion
  min_agents: 100           # scored, and shared with the champion's evaluation
  min_success: 0.8          # and no less than the champion on those
  max_at_fault_collision: 0.05 # share of the agents

improve:                    # the rounds of `milemark improve`
  agents: 800               # of the training side, that a round searches for failures
  rollouts: 256             # for each agent, there and in the trial
  trial_agents: 200         # of the validation side, whose search is part of the verdict
  patience: 2               # rounds in a row without a promotion, after which it stops
