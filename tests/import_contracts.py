"""A contract for import-linter, whose own wildcards cannot match part of a module's name."""

from importlinter import Contract, ContractCheck, output


class CheckersImportNoSolver(Contract):
    """No module named `*_problem` reaches one named `*_solver`, directly or through others."""

    def check(self, graph, verbose):
        chains = [
            graph.find_shortest_chain(checker, solver)
            for checker in sorted(graph.modules)
            if checker.endswith("_problem")
            for solver in sorted(graph.find_upstream_modules(checker))
            if solver.endswith("_solver")
        ]
        return ContractCheck(kept=not chains, metadata={"chains": chains})

    def render_broken_contract(self, check):
        for chain in check.metadata["chains"]:
            output.print_error(" -> ".join(chain))
