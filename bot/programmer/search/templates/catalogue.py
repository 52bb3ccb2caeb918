"""Every template that works on one node."""

from collections.abc import Iterator

from selfdebug.bot.programmer.search.code import Code, Located
from selfdebug.bot.programmer.search.edits import Edit
from selfdebug.bot.programmer.search.symptoms import Symptoms
from selfdebug.bot.programmer.search.templates import (
    callees,
    conversions,
    guards,
    ingredients,
    names,
    operators,
    ordering,
    patterns,
    pitfalls,
    statements,
    tables,
    values,
)

_TEMPLATES = (
    operators.comparisons,
    operators.arithmetic,
    operators.logic,
    values.constants,
    values.bounds,
    conversions.wrappers,
    conversions.needless_calls,
    conversions.normalisations,
    callees.look_alikes,
    callees.siblings,
    callees.library_siblings,
    names.wrong_names,
    names.wrong_operands,
    names.arguments,
    statements.returns,
    statements.exceptions,
    statements.deletions,
    guards.early_exits,
    guards.inline_guards,
    guards.absences,
    ordering.swapped_statements,
    ordering.swapped_branches,
    ordering.keywords,
    ordering.indentation,
    pitfalls.shared_state,
    pitfalls.lost_results,
    pitfalls.misread_syntax,
    pitfalls.classes,
    patterns.patterns,
    tables.entries,
    tables.strings,
    ingredients.counterparts,
    ingredients.borrowed_statements,
    ingredients.borrowed_conditions,
)


def edits_at(code: Code, node: Located, symptoms: Symptoms) -> Iterator[Edit]:
    for template in _TEMPLATES:
        yield from template(code, node, symptoms)
