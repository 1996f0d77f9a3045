"""Tracks the form of recent features: a list's length, or `BY_NAME`."""

from operators.compiled.arrays import Array, Record
from operators.compiled.kernel import kernel
from operators.join.tables import BY_NAME

MAX_FORM_VOTES = 10
"""So many consecutive records of a new form are rejected, and the next is accepted."""
TRANSITION_RECORDS = 1000
"""After a change both forms are accepted, until this many consecutive records have the same one."""
_CANDIDATE_WEIGHT = 4
"""Against 1 for each accepted record, so a new form is confirmed if it has over a fifth of the records."""

REJECTED, ACCEPTED, CHANGED, SETTLED, REVERTED = range(5)
"""The last two end a transition, with the new form and with the old one."""


@kernel(inline=True)
def vote_on_form(state: Record, form: int) -> int:
    if state.form == 0:
        state.form = form
    if form not in (state.form, state.previous_form):
        return _vote_for_candidate(state, form)
    state.form_votes = min(state.form_votes + 1, MAX_FORM_VOTES)
    state.candidate_score = max(state.candidate_score - 1, 0)
    if state.previous_form == 0:
        return ACCEPTED
    state.form_run = max(state.form_run, 0) + 1 if form == state.form else min(state.form_run, 0) - 1
    if abs(state.form_run) < TRANSITION_RECORDS:
        return ACCEPTED
    outcome = SETTLED if form == state.form else REVERTED
    state.form, state.previous_form, state.form_run = form, 0, 0
    return outcome


@kernel(inline=True)
def _vote_for_candidate(state: Record, form: int) -> int:
    if form != state.candidate_form:
        if state.candidate_score > _CANDIDATE_WEIGHT:
            state.candidate_score -= _CANDIDATE_WEIGHT
            return REJECTED
        state.candidate_form, state.candidate_score = form, 0
    state.candidate_score += _CANDIDATE_WEIGHT
    if state.candidate_score <= _CANDIDATE_WEIGHT * min(state.form_votes, MAX_FORM_VOTES):
        return REJECTED
    # A form that only an app's first few records had is replaced without a transition.
    is_established = state.form_votes >= MAX_FORM_VOTES
    if is_established and state.form_run >= 0:
        state.previous_form = state.form
    state.form, state.form_votes, state.form_run, state.candidate_score = form, MAX_FORM_VOTES, 0, 0
    return CHANGED if is_established else SETTLED


@kernel
def vote_on_forms(states: Array, forms: Array, expected_forms: Array) -> None:
    """Write each row's own form if it is accepted, and otherwise the form that was expected."""
    for row in range(len(forms)):
        expected_forms[row] = states[0].form if vote_on_form(states[0], forms[row]) == REJECTED else forms[row]


def describe_form(form: int) -> str:
    return "named" if form == BY_NAME else f"a list of {form}"
