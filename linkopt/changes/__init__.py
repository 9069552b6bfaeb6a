"""Changes of a line in service: an order of steps, each on one device, that spares live channels.

`planning.plan_change` names the stages. A `Transition` holds the two ends of a change and predicts
any state between them, `limits` judges such a state, and `ordering` searches for the steps.
"""
