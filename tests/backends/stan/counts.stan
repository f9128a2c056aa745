// Conjugate, so that the marginal likelihood is known. The data switch its faults on.
data {
  int<lower=0> N;
  array[N] int<lower=0> y;
  array[3] int<lower=0> kinds;
  real<lower=0> a;
  real<lower=0> limit;
  int<lower=0, upper=1> jitters;
  real spare;
}
transformed data {
  real b = jitters ? uniform_rng(1, 3) : 2;
}
parameters {
  real<lower=0> rate;
  simplex[3] shares;
  array[2] vector<lower=0>[3] scales;
  vector[0] nothing;
}
model {
  if (rate > limit) reject("The rate is over the limit.");
  target += gamma_lpdf(rate | a, b);
  target += dirichlet_lpdf(shares | [1, 2, 3]');
  for (k in 1:2) target += exponential_lpdf(scales[k] | 1.0 / k);
  target += std_normal_lpdf(nothing);
  target += poisson_lpmf(y | rate);
  target += multinomial_lpmf(kinds | shares);
}
generated quantities {
  vector[N] log_lik;
  for (n in 1:N) log_lik[n] = poisson_lpmf(y[n] | rate);
}
