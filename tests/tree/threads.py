"""Observe the thread counts that `ParallelConfig` requests."""

from lotustree.tree import parallel


def record_thread_counts(monkeypatch):
    """Return a list that receives each `map_tasks` call's thread count."""
    thread_counts = []
    original_map, original_run = (
        parallel.ParallelConfig.map_tasks,
        parallel._map_on_threads,
    )

    def map_as_large(self, *args, **options):
        return original_map(self, *args, **options | {"small": False})

    def record_and_run(task, jobs, thread_count, advance):
        thread_counts.append(thread_count)
        return original_run(task, jobs, thread_count, advance)

    monkeypatch.setattr(parallel.ParallelConfig, "map_tasks", map_as_large)
    monkeypatch.setattr(parallel, "_map_on_threads", record_and_run)
    return thread_counts
