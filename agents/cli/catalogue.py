"""`offline-bandit list`."""

from agents.cli.options import Json
from agents.cli.output import json_document, show
from agents.registry import LEARNERS, POLICIES
from agents.reporting.report import Report, Section, Table
from offline_bandit_env.bandit.scenarios import BANDIT_SCENARIOS
from offline_bandit_env.contextual.scenarios import CONTEXTUAL_SCENARIOS
from offline_bandit_env.mdp.scenarios import MDP_SCENARIOS


def list_names(json: Json = False) -> None:
    """Show the agents and the scenarios."""
    agents = {name: str(policy.__doc__).splitlines()[0].rstrip(".") for name, policy in POLICIES.items()}
    bandits = {name: scenario.summary for name, scenario in BANDIT_SCENARIOS.items()}
    contextual = {name: scenario.summary for name, scenario in CONTEXTUAL_SCENARIOS.items()}
    mdps = {name: scenario.summary for name, scenario in MDP_SCENARIOS.items()}
    tables = [
        Table(["Agent", "Rule"], list(agents.items()), text_columns=2),
        Table(["Learner", "Rule"], list(LEARNERS.items()), text_columns=2),
        Table(["Scenario", "Instance"], list(bandits.items()), text_columns=2),
        Table(["With contexts", "Instance"], list(contextual.items()), text_columns=2),
        Table(["With states", "Instance"], list(mdps.items()), text_columns=2),
    ]
    with json_document(json) as document:
        document.update(
            agents=agents, learners=LEARNERS, scenarios=bandits, contextual_scenarios=contextual, mdp_scenarios=mdps
        )
        show(Report("", [Section("", tables)]))
