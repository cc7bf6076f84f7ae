from amplearn.agents.choice import Model, Parameter
from amplearn.agents.choice.parts import delta_rule, softmax

mine = Model(
    "mine",
    [Parameter("rate", 0, 1), Parameter("beta", 0, 10)],
    start=lambda p: {"value": 0},
    choose=lambda p, state, completed: softmax(p.beta * state.value),
    learn=lambda p, state, outcome: {"value": delta_rule(state.value, outcome.chosen, outcome.net, p.rate)},
)
