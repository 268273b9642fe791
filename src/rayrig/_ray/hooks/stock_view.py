"""How large stock Ray takes this machine to be. The doctor compares that with the real limits."""


def counts() -> dict[str, int]:
    from ray._common.utils import get_system_memory
    from ray._private.utils import get_num_cpus

    return {"cpus": int(get_num_cpus()), "memory": int(get_system_memory())}
