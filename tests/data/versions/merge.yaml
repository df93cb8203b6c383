api:
  - Distributed.batch_isend_irecv
  - Distributed.all_reduce
compare_index: []
