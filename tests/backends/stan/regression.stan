// With K = 0 it is a point null.
data {
  int<lower=0> K;
  vector[2] y;
}
parameters {
  vector[K] beta;
}
model {
  target += std_normal_lpdf(beta);
  target += normal_lpdf(y | sum(beta), 1);
}
