"""Every scenario by its name, in the order in which they run."""

from bench import arrival, availability, crowds, growth, memory, routine, surroundings, twins


def _named(*scenarios):
    return {scenario.__name__.replace("_", "-"): scenario for scenario in scenarios}


AVAILABILITY = _named(
    availability.one_node,
    availability.three_nodes,
    availability.surge,
    availability.spot,
    availability.no_room,
    availability.deployments,
    availability.all_gates,
)
SCENARIOS = AVAILABILITY | _named(
    twins.pods,
    twins.replicas,
    twins.open_budget,
    twins.budgets,
    arrival.cold,
    arrival.warm,
    arrival.foreign,
    routine.routine,
    memory.memory,
    growth.many_pods,
    surroundings.shut_budgets,
    surroundings.churn,
    crowds.held,
    crowds.spot_storm,
    crowds.terminations,  # Late, since it lowers the fleet's priority.
    surroundings.other_budgets,  # Late, since its budgets are slow to remove.
    growth.many_nodes,  # Last, since its Nodes are slow to remove.
)
