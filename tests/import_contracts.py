"""A contract for import-linter that lists what may be imported. Its own list what may not."""

from importlinter import Contract, ContractCheck, fields, output


class CheckersImportOnlyTrustedCode(Contract):
    """The checkers are `proof`, and each module or package called `problem`.

    All that they reach, directly or not, is another checker or lies in one of the `trusted`.
    """

    trusted = fields.ListField(subfield=fields.StringField())

    def check(self, graph, verbose):
        ours = {module for module in graph.modules if module.startswith("tightfit.")}
        checkers = {module for module in ours if {"proof", "problem"} & set(module.split("."))}
        prefixes = tuple(f"tightfit.{name}." for name in self.trusted)
        allowed = checkers | {module for module in ours if f"{module}.".startswith(prefixes)}
        strays = [
            (importer, imported)
            for importer in sorted(allowed)
            for imported in sorted(graph.find_modules_directly_imported_by(importer))
            if imported in ours - allowed
        ]
        return ContractCheck(kept=not strays, metadata={"strays": strays})

    def render_broken_contract(self, check):
        for stray in check.metadata["strays"]:
            output.print_error(" -> ".join(stray))
