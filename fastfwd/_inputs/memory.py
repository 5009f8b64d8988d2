from fastfwd._memory import check_memory as check_memory
