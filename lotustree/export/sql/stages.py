"""Aliased expressions, arranged in common table expressions by their dependencies."""

import re
from typing import NamedTuple

from lotustree.export.sql.dialects import Dialect
from lotustree.export.sql.syntax import indent_lines, quote_text

# An engine inlines an alias at each reference. Above this many inlined characters,
# an optimization fence makes it evaluate each stage once instead.
_MAX_INLINED_LENGTH = 100_000
_OPTIMIZATION_FENCE = "\nLIMIT 1000000000000000000 OFFSET 0"
_QUOTED_TOKEN = re.compile(r"""'[^']*'|"[^"]*\"""")


class _Definition(NamedTuple):
    expression: str
    dependencies: list[str]
    stage_index: int
    inlined_length: int


class StagedSelect:
    """A SELECT whose first stage alone reads the source table."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._aliases_by_expression: dict[str, str] = {}
        self._definitions: dict[str, _Definition] = {}
        self._stem_counts: dict[str, int] = {}
        self._input_names: list[str] = []

    def read_column(self, name: str, template: str = "{0}") -> str:
        """Return the alias of `template` applied to a column of the source table."""
        self._input_names.append(name)
        # SQLite would parse an unqualified name that matches no column as a string.
        return self._add_definition(name, template.format(f"t.{quote_text(name)}"), [])

    def define_alias(self, name: str, expression: str) -> str:
        """Return an alias, derived from `name`, for an expression of other aliases."""
        if expression in self._definitions:
            return expression
        return self._add_definition(name, expression, self._find_aliases(expression))

    def build_statement(self, table: str, outputs: list[tuple[str, str]]) -> str:
        """Return the statement for (name, expression) `outputs` on a quoted `table`."""
        self._dialect.check_input_names(self._input_names)
        items = [
            text if text == quote_text(name) else f"{text} AS {quote_text(name)}"
            for name, text in outputs
        ]
        references = [
            alias for _, text in outputs for alias in self._find_aliases(text)
        ]
        inlined_length = self._sum_inlined_lengths(references)
        fence = _OPTIMIZATION_FENCE * (inlined_length > _MAX_INLINED_LENGTH)
        prefix = "step" if "stage" in table.lower() else "stage"
        live_aliases = set(references)
        last_index = max(self._definitions[alias].stage_index for alias in live_aliases)
        final_select = self._format_select(items, f"{prefix}_{last_index}")
        stages = []
        # In reverse, so that each stage selects only what a later one references.
        for index in range(last_index, -1, -1):
            items, dependencies = [], set()
            for alias, definition in self._definitions.items():
                if alias in live_aliases:
                    is_new = definition.stage_index == index
                    items.append(f"{definition.expression} AS " * is_new + alias)
                    dependencies.update(definition.dependencies if is_new else [alias])
            live_aliases = dependencies
            source = f"{prefix}_{index - 1}" if index else f"{table} AS t"
            body = indent_lines(self._format_select(items, source) + fence)
            stages.append(f"{prefix}_{index} AS (\n{body}\n)")
        return f"WITH {', '.join(reversed(stages))}\n{final_select}"

    def _find_aliases(self, expression: str) -> list[str]:
        tokens = _QUOTED_TOKEN.findall(expression)
        return [token for token in tokens if token in self._definitions]

    def _sum_inlined_lengths(self, aliases: list[str]) -> int:
        return sum(self._definitions[alias].inlined_length for alias in aliases)

    def _add_definition(
        self, name: str, expression: str, dependencies: list[str]
    ) -> str:
        if expression not in self._aliases_by_expression:
            stem = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:40] or "x"
            count = self._stem_counts[stem] = self._stem_counts.get(stem, 0) + 1
            # No stem has two consecutive underscores, so the aliases are unique.
            alias = f'"{stem}__{count}"' if count > 1 else f'"{stem}"'
            indices = (self._definitions[other].stage_index for other in dependencies)
            self._aliases_by_expression[expression] = alias
            self._definitions[alias] = _Definition(
                expression,
                dependencies,
                1 + max(indices, default=-1),
                len(expression) + self._sum_inlined_lengths(dependencies),
            )
        return self._aliases_by_expression[expression]

    def _format_select(self, items: list[str], source: str) -> str:
        self._dialect.check_column_count(len(items))
        return f"SELECT\n{indent_lines(',\n'.join(items))}\nFROM {source}"
