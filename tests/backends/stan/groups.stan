// The data switch its faults on.
data {
  vector[3] y;
  real sd;
  real slip;
  real<lower=0> largest_tau;
}
parameters {
  real<lower=0, upper=largest_tau> tau;
  vector[3] z;
  simplex[2] shares;
}
transformed parameters {
  vector[3] theta = (tau + slip) * z;
}
model {
  tau ~ normal(0, 1);
  z ~ std_normal();
  shares ~ dirichlet([2, 3]');
  y ~ normal(theta, sd);
}
generated quantities {
  int coin = bernoulli_rng(shares[1]);
}
